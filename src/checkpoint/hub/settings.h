#pragma once

#include <filesystem>
#include <string>

// The environment variables of huggingface_hub, read as it reads them.
namespace chaski::checkpoint::hub {

/// HF_ENDPOINT, without a trailing slash.
std::string endpoint();
/// Empty if there is none, or if it is not to be sent.
std::string token();

/// The folder that holds a folder for each repository.
std::filesystem::path cache_folder();
/// XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path user_cache_folder();

bool is_offline();
bool are_symlinks_disabled();
bool are_progress_bars_disabled();

long listing_timeout_seconds();
long download_timeout_seconds();

}  // namespace chaski::checkpoint::hub

#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/checkpoint.h"

namespace chaski::checkpoint {

struct HubOptions {
  std::string revision;  ///< a branch, tag or commit; empty means main
  bool offline = false;  ///< HF_HUB_OFFLINE also sets it
  bool config_only = false;
  bool is_adapter = false;  ///< the name is a LoRA adapter's, and only its files are wanted
};

/// The local path of `name`: a folder, a file, or a hub name, whose files are downloaded as far as
/// `need` asks. Each need includes those before it.
std::filesystem::path locate(const std::string& name, Need need, const HubOptions& options);

}  // namespace chaski::checkpoint

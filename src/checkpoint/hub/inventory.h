#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// The models in the cache that Hugging Face's tools share.
namespace chaski::checkpoint::hub {

struct CachedModel {
  std::string name;  ///< as `-m` takes it: "owner/name", or "owner/name:FILE.gguf"
  bool has_weights;
  std::uint64_t bytes;                       ///< that deleting it frees
  std::vector<std::filesystem::path> paths;  ///< to delete
};

/// Sorted by name. A repository of GGUF files gives a model for each file.
std::vector<CachedModel> cached_models();

/// All revisions of a repository, or with "owner/name:Q4_K_M" of one of its GGUF files. Refuses a
/// name that is not in the cache.
CachedModel cached_model(const std::string& name);

void remove_from_cache(const CachedModel& model);

}  // namespace chaski::checkpoint::hub

#pragma once

#include <optional>
#include <string>

#include "checkpoint/layout.h"

namespace chaski::checkpoint::hub {

struct ModelName {
  std::string repository;  ///< "owner/name"
  std::string variant;     ///< one of the repository's GGUF files, by its name or its type
  std::string revision;    ///< if the address has one
};

/// Reads "owner/name" and "owner/name:Q4_K_M", either after "hf.co/" or "hf://", and the address of
/// a model, a branch or a GGUF file on the hub's site. Anything else gives nothing.
std::optional<ModelName> parse_name(const std::string& text);

/// The first file of the GGUF model that `name` means. Refuses a name that fits none, or several.
std::string choose_gguf(const FileNames& names, const ModelName& name);

}  // namespace chaski::checkpoint::hub

#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/container.h"

namespace chaski::checkpoint {

struct GgufFile {
  /// One flat object. Strings in arrays, such as tokens, keep their bytes; elsewhere, bytes that
  /// are not UTF-8 become U+FFFD.
  std::shared_ptr<const Json> metadata;
  Tensors tensors;
};

/// One file, which may be a part of a split model. Tensors are listed only for Need::Weights.
GgufFile read_gguf(const std::filesystem::path& path, Need need);

}  // namespace chaski::checkpoint

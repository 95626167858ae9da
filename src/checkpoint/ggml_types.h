#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "checkpoint/container.h"

namespace chaski::checkpoint {

/// A tensor type of GGUF, whether or not chaski can run it.
struct GgmlType {
  std::uint32_t id;
  std::string_view name;
  BlockSize block;
};

std::span<const GgmlType> ggml_types();

}  // namespace chaski::checkpoint

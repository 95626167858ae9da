#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "checkpoint/container.h"

namespace chaski::checkpoint {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr int kGgufAlignment = 32;  ///< of tensors, unless the file says otherwise

enum class GgufValueType : std::uint32_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  String,
  Array,
  U64,
  I64,
  F64
};

/// A tensor type of GGUF, whether or not chaski can run it.
struct GgmlType {
  std::uint32_t id;
  std::string_view name;
  BlockSize block;
};

std::span<const GgmlType> ggml_types();

}  // namespace chaski::checkpoint

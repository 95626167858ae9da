#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "base/numbers.h"
#include "quant/tile.h"

namespace chaski::quant {

/// The two families of weights that a back end multiplies by.
using Encoding = std::variant<FloatType, TileFormat>;

/// Bytes that one row takes once a back end has packed it.
std::uint64_t packed_row_bytes(const Encoding& encoding, int columns);

/// A way in which checkpoints store weights: a row is a run of equal blocks.
struct Format {
  std::string_view name;  ///< as safetensors and GGUF spell it
  int block_weights;
  int block_bytes;
  Encoding encoding;
  /// Decodes one block into the tile's `index`-th place of that size. Null for floats.
  void (*decode_block)(const std::uint8_t* block, int index, Tile& tile) = nullptr;
  /// Null unless chaski writes this format.
  void (*encode_block)(const float* weights, std::uint8_t* block) = nullptr;
};

std::span<const Format> formats();

/// Null for a format that chaski cannot read.
const Format* find_format(std::string_view name);

const Format& format_of(FloatType type);

/// Such as "F32, F16, BF16", for messages.
std::string format_names();

}  // namespace chaski::quant

#include "quant/format.h"

#include <algorithm>

#include "base/units.h"
#include "quant/gguf_blocks.h"

namespace chaski::quant {
namespace {

constexpr int kColumnMultiple = 32;

constexpr std::array kFormats = {
    Format{"F32", 1, 4, FloatType::F32},
    Format{"F16", 1, 2, FloatType::F16},
    Format{"BF16", 1, 2, FloatType::BF16},
    Format{"Q8_0", 32, 34, TileFormat{.code_bits = 8, .zero = 128}, decode_q8_0},
    Format{"Q4_0", 32, 18, TileFormat{.code_bits = 4, .zero = 8}, decode_q4_0},
    Format{"Q4_1", 32, 20, TileFormat{.code_bits = 4, .has_offset = true}, decode_q4_1},
    Format{"Q4_K", 256, 144, TileFormat{.code_bits = 4, .has_offset = true, .two_level = true},
           decode_q4_k},
    Format{"Q6_K", 256, 210, TileFormat{.code_bits = 6, .group = 16, .zero = 32, .two_level = true},
           decode_q6_k},
};

}  // namespace

std::uint64_t packed_row_bytes(const Encoding& encoding, int columns) {
  const std::uint64_t padded = round_up(columns, kColumnMultiple);
  if (const auto* type = std::get_if<FloatType>(&encoding)) return padded * size_of(*type);
  const auto& tile = std::get<TileFormat>(encoding);
  const std::uint64_t tiles = divide_up(columns, kTileWidth);
  return padded * tile.code_bits / 8 + tiles * tile.scale_bytes() * (tile.has_offset ? 2 : 1);
}

std::span<const Format> formats() {
  return kFormats;
}

const Format* find_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &Format::name);
  return found == kFormats.end() ? nullptr : found;
}

const Format& format_of(FloatType type) {
  return *std::ranges::find(kFormats, Encoding(type), &Format::encoding);
}

std::string format_names() {
  std::string names;
  for (const Format& format : kFormats) names.append(names.empty() ? "" : ", ").append(format.name);
  return names;
}

}  // namespace chaski::quant

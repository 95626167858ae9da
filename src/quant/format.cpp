#include "quant/format.h"

#include <algorithm>

#include "base/units.h"
#include "quant/fp4.h"
#include "quant/gguf_blocks.h"

namespace chaski::quant {
namespace {

constexpr int kColumnMultiple = 32;

using Table = std::array<std::uint8_t, 16>;

/// The magnitudes and then their negatives, around the largest, which is the zero.
constexpr TileFormat signed_magnitudes(int bits, int group, std::initializer_list<int> magnitudes) {
  TileFormat format{.code_bits = bits,
                    .group = group,
                    .zero = std::max(magnitudes),
                    .two_level = true,
                    .table = Table(),
                    .wide = true};
  for (int code = 0; const int magnitude : magnitudes) {
    (*format.table)[code] = format.zero + magnitude;
    (*format.table)[code++ + (1 << (bits - 1))] = format.zero - magnitude;
  }
  return format;
}

constexpr Table kIq4Levels = {1,   24,  45,  63,  79,  93,  106, 118,
                              129, 141, 153, 166, 181, 197, 217, 241};

constexpr std::array kFormats = {
    Format{"F32", 1, 4, FloatType::F32},
    Format{"F16", 1, 2, FloatType::F16},
    Format{"BF16", 1, 2, FloatType::BF16},
    Format{"Q8_0", 32, 34, TileFormat{.code_bits = 8, .zero = 128}, decode_q8_0, encode_q8_0},
    Format{"Q4_0", 32, 18, TileFormat{.code_bits = 4, .zero = 8}, decode_q4_0, encode_q4_0},
    Format{"Q4_1", 32, 20, TileFormat{.code_bits = 4, .has_offset = true}, decode_q4_1},
    Format{"Q5_0", 32, 22, TileFormat{.code_bits = 5, .zero = 16}, decode_q5_0, encode_q5_0},
    Format{"Q5_1", 32, 24, TileFormat{.code_bits = 5, .has_offset = true}, decode_q5_1},
    Format{"Q2_K", 256, 84,
           TileFormat{.code_bits = 2, .group = 16, .has_offset = true, .two_level = true},
           decode_q2_k},
    Format{"Q3_K", 256, 110, TileFormat{.code_bits = 3, .group = 16, .zero = 4, .two_level = true},
           decode_q3_k},
    Format{"Q4_K", 256, 144, TileFormat{.code_bits = 4, .has_offset = true, .two_level = true},
           decode_q4_k, encode_q4_k},
    Format{"Q5_K", 256, 176, TileFormat{.code_bits = 5, .has_offset = true, .two_level = true},
           decode_q5_k},
    Format{"Q6_K", 256, 210, TileFormat{.code_bits = 6, .group = 16, .zero = 32, .two_level = true},
           decode_q6_k, encode_q6_k},
    Format{"IQ2_XXS", 256, 66, signed_magnitudes(3, 32, {8, 25, 43}), decode_iq2_xxs},
    Format{"IQ2_XS", 256, 74, signed_magnitudes(3, 16, {8, 25, 43}), decode_iq2_xs},
    Format{"IQ2_S", 256, 82, signed_magnitudes(3, 16, {8, 25, 43}), decode_iq2_s},
    Format{"IQ3_XXS", 256, 98, signed_magnitudes(4, 32, {4, 12, 20, 28, 36, 44, 52, 62}),
           decode_iq3_xxs},
    Format{"IQ3_S", 256, 110, signed_magnitudes(4, 32, {1, 3, 5, 7, 9, 11, 13, 15}), decode_iq3_s},
    Format{"IQ4_NL", 32, 18, TileFormat{.code_bits = 4, .zero = 128, .table = kIq4Levels},
           decode_q4_0},
    Format{"IQ4_XS", 256, 136,
           TileFormat{.code_bits = 4, .zero = 128, .two_level = true, .table = kIq4Levels},
           decode_iq4_xs},
    Format{
        "IQ1_S", 256, 50,
        TileFormat{.code_bits = 2, .zero = 1, .has_offset = true, .two_level = true, .wide = true},
        decode_iq1_s},
    Format{"IQ1_M", 256, 56, signed_magnitudes(3, 16, {1, 7, 9}), decode_iq1_m},
    Format{"TQ1_0", 256, 54, TileFormat{.code_bits = 2, .group = 256, .zero = 1}, decode_tq1_0},
    Format{"TQ2_0", 256, 66, TileFormat{.code_bits = 2, .group = 256, .zero = 1}, decode_tq2_0},
    Format{"Q1_0", 128, 18, TileFormat{.code_bits = 2, .group = 128, .zero = 1}, decode_q1_0},
    Format{"Q2_0", 64, 18, TileFormat{.code_bits = 2, .group = 64, .zero = 1}, decode_q2_0},
    Format{"MXFP4", 32, 17, mxfp4_format(), decode_mxfp4, encode_mxfp4},
    Format{"NVFP4", 64, 36, nvfp4_format(), decode_nvfp4},
};

}  // namespace

std::uint64_t packed_row_bytes(const Encoding& encoding, int columns) {
  const std::uint64_t padded = round_up(columns, kColumnMultiple);
  if (const auto* type = std::get_if<FloatType>(&encoding)) return padded * size_of(*type);
  const auto& tile = std::get<TileFormat>(encoding);
  const std::uint64_t tiles = divide_up(columns, kTileWidth);
  return padded * tile.code_bits / 8 + tiles * (tile.scale_bytes() + tile.offset_bytes());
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

#pragma once

#include <algorithm>

#include "quant/tile.h"

// What the back ends' layouts of tiles have in common.
namespace chaski::quant {

/// Some neighbouring bits of a quad: four codes, one in each byte of a word. Eight quads take
/// `code_bits` words.
struct Field {
  int word, shift;
  int first_bit;  ///< in the code
  int bits;       ///< 0 for a field that the quad does not need

  constexpr std::uint32_t mask() const { return 0x01010101U * ((1U << bits) - 1) << first_bit; }
  /// What the codes `four` add to the word.
  constexpr std::uint32_t packed(std::uint32_t four) const {
    return (four & mask()) << (shift - first_bit);
  }
  /// What the word adds to the codes.
  constexpr std::uint32_t unpacked(std::uint32_t stored) const {
    return stored >> (shift - first_bit) & mask();
  }
};

inline constexpr int kMaxFields = 3;

/// A byte holds as many whole codes as it can, which are the quickest to unpack. With 3, 5 and 6
/// bits, the last quads are strung over the bits that are left at the top.
constexpr Field field_of(int code_bits, int quad, int index) {
  const int in_byte = 8 / code_bits;
  const int spare = 8 % code_bits;
  if (spare == 0 || quad < in_byte * code_bits)
    return {quad / in_byte, quad % in_byte * code_bits, 0, index == 0 ? code_bits : 0};
  const int begin = (quad - in_byte * code_bits) * code_bits;
  const int word = begin / spare + index;
  const int from = std::max(begin, word * spare);
  const int to = std::min(begin + code_bits, (word + 1) * spare);
  return from < to ? Field{word, 8 - (word + 1) * spare + from, from - begin, to - from} : Field{};
}

/// The factors of the tiles of some rows are four arrays, one after another. Each is [group][row],
/// or only [row].
struct FactorArray {
  enum Index { CoarseScales, FineScales, CoarseOffsets, FineOffsets };

  int bytes;  ///< of a factor: 4 for float, 2 for Half, 1 for int8, and 0 if there are none
  bool by_group;
};

constexpr std::array<FactorArray, 4> factor_arrays(const TileFormat& format) {
  const FactorArray coarse{format.coarse_bytes(), !format.two_level};
  const FactorArray fine{1, true};
  const FactorArray none{0, false};
  if (format.has_byte_scales()) return {none, fine, none, none};
  const bool has_own_offsets = format.has_offset && !format.zero_points;
  return {coarse, format.two_level ? fine : none, has_own_offsets ? coarse : none,
          format.zero_points || (has_own_offsets && format.two_level) ? fine : none};
}

/// For the row `row` of `rows`.
void store_factors(const TileFormat& format, const Tile& tile, int rows, int row,
                   std::byte* arrays);
void load_factors(const TileFormat& format, const std::byte* arrays, int rows, int row, Tile& tile);

}  // namespace chaski::quant

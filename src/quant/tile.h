#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/numbers.h"

namespace chaski::quant {

/// Weights in a tile: a run of one row. A row's last tile may be shorter.
inline constexpr int kTileWidth = 256;
inline constexpr int kSmallestGroup = 16;
inline constexpr int kMaxGroups = kTileWidth / kSmallestGroup;

/// What the tiles of a matrix have in common. Every integer format is, without loss,
///
///     weight = scale × (level(code) − zero) − offset
///
/// with one scale and one offset for each group of weights.
struct TileFormat {
  int code_bits = 8;  ///< 2 to 6, or 8
  int group = 32;     ///< 16 or 32
  int zero = 0;
  bool has_offset = false;
  /// A group's scale is a small integer times the tile's scale, and its offset likewise. Flattened,
  /// such scales would round in f16 and take a third more memory in f32.
  bool two_level = false;
  /// The level of each code of up to 4 bits. Without a table, a code is its own level.
  std::optional<std::array<std::uint8_t, 16>> table;

  int level(int code) const { return table ? (*table)[code] : code; }
  int groups() const { return kTileWidth / group; }

  /// Bytes that a tile's scales take when packed; its offsets take the same again.
  int scale_bytes() const { return two_level ? 2 + groups() : 2 * groups(); }

  bool operator==(const TileFormat&) const = default;
};

/// The scales of a tile, or its offsets.
struct Factors {
  std::array<Half, kMaxGroups> coarse;       ///< flat: one a group; two-level: only the first
  std::array<std::int8_t, kMaxGroups> fine;  ///< two-level only: one a group

  float of_group(const TileFormat& format, int group) const {
    if (!format.two_level) return to_float(coarse[group]);
    return to_float(coarse[0]) * static_cast<float>(fine[group]);
  }
};

/// The one form into which every stored integer format decodes, and from which every back end
/// packs its own layout.
struct Tile {
  std::array<std::uint8_t, kTileWidth> codes;
  Factors scales;
  Factors offsets;
};

/// Writes the tile's first `weights.size()` weights.
void dequantize(const TileFormat& format, const Tile& tile, std::span<float> weights);

}  // namespace chaski::quant

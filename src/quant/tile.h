#pragma once

#include <array>
#include <bit>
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
  int group = 32;     ///< a power of two, from 16 to a whole tile
  int zero = 0;
  bool has_offset = false;
  /// A group's scale is a small integer times the tile's scale, and its offset likewise. Flattened,
  /// such scales would round in f16 and take a third more memory in f32.
  bool two_level = false;
  /// The level of each code of up to 4 bits. Without a table, a code is its own level.
  std::optional<std::array<std::uint8_t, 16>> table;
  bool zero_points = false;  ///< a group's offset is a small integer times its own scale
  bool wide = false;         ///< coarse factors need float32; otherwise float16 holds them exactly
  bool fp8 = false;          ///< a code is a Float8, whose value is its level
  /// With either of these, a group's scale is one byte of that type, times `unit`.
  enum class ByteScale { None, PowerOfTwo, Fp8 };
  ByteScale byte_scale = ByteScale::None;
  float unit = 1;

  constexpr bool has_byte_scales() const { return byte_scale != ByteScale::None; }

  constexpr int level(int code) const { return table ? (*table)[code] : code; }
  constexpr int groups() const { return kTileWidth / group; }

  // Bytes that a tile's factors take when packed.
  constexpr int coarse_bytes() const { return wide ? 4 : 2; }
  constexpr int scale_bytes() const {
    if (has_byte_scales()) return groups();
    return two_level ? coarse_bytes() + groups() : coarse_bytes() * groups();
  }
  constexpr int offset_bytes() const {
    return !has_offset ? 0 : zero_points ? groups() : scale_bytes();
  }

  bool operator==(const TileFormat&) const = default;
};

/// The scales of a tile, or its offsets.
struct Factors {
  std::array<float, kMaxGroups> coarse;  ///< flat: one a group; two-level: only the first
  std::array<std::int8_t, kMaxGroups>
      fine;  ///< two-level, zero points and byte scales: one a group

  float of_group(const TileFormat& format, int group) const {
    const auto byte = static_cast<std::uint8_t>(fine[group]);
    if (format.byte_scale == TileFormat::ByteScale::PowerOfTwo)
      return format.unit * std::bit_cast<float>(std::uint32_t{byte} << 23);
    if (format.byte_scale == TileFormat::ByteScale::Fp8)
      return format.unit * to_float(Float8{byte});
    return format.two_level ? coarse[0] * static_cast<float>(fine[group]) : coarse[group];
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

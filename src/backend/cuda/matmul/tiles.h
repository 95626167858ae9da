#pragma once

#include "base/units.h"
#include "quant/packing.h"

// How a card keeps quantised weights.
//
// A warp unpacks a chunk at a time: 64 columns of a strip of 16 rows. Its lane 4g + t has the 16
// columns from 16t of the rows 2g and 2g + 1. A sum may take its columns in any order, so those
// serve as the tensor cores' fragments, and each row's share lies within one group.
//
//   codes of 8 bits   [row][column], which is also what cuBLASLt reads
//   floats            the same; the grouped matmul takes them as codes of 16 bits with no factors
//   other codes       [strip][chunk]; a lane's eight quads fill the words of quant::Field
//   factors           [strip][tile], each the arrays of quant::FactorArray
namespace chaski::backend::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kChunkColumns = 64;
inline constexpr int kLaneColumns = 16;
inline constexpr int kChunksPerTile = quant::kTileWidth / kChunkColumns;

constexpr int chunk_code_bytes(int code_bits) {
  return kStripRows * kChunkColumns * code_bits / 8;
}

/// A lane's first four words lie together, for one load. Any others are [word][lane].
constexpr int word_offset(int code_bits, int word, int lane) {
  constexpr int kWordOfEachLane = 128;
  if (word >= code_bits / 4 * 4) return word * kWordOfEachLane + 4 * lane;
  return word / 4 * 4 * kWordOfEachLane + 16 * lane + word % 4 * 4;
}

/// A quant::TileFormat, with what kernels would otherwise work out from it. A slot is a chunk's
/// copy in shared memory: its codes, and the factors that they need.
struct TileLayout {
  enum class Codes { Integers, Table, Fp8, Floats };

  struct Array : quant::FactorArray {
    int in_tile, in_slot;
  };

  Codes codes{};
  int code_bits = 0;
  int zero = 0;
  int group_shift = 0;
  std::array<std::uint32_t, 4> table{};
  std::array<Array, 4> arrays{};
  int factor_bytes = 0;  ///< of a tile of a strip
  int slot_bytes = 0;
  quant::TileFormat::ByteScale byte_scale{};
  float unit = 1;  ///< multiplies byte scales
};

inline constexpr TileLayout kFloatLayout{
    .codes = TileLayout::Codes::Floats, .code_bits = 16, .slot_bytes = chunk_code_bytes(16)};

constexpr TileLayout layout_of(const quant::TileFormat& format) {
  using enum TileLayout::Codes;
  TileLayout layout{.codes = format.table ? Table
                             : format.fp8 ? Fp8
                                          : Integers,
                    .code_bits = format.code_bits,
                    .zero = format.zero,
                    .group_shift = std::countr_zero(1U * format.group),
                    .slot_bytes = chunk_code_bytes(format.code_bits),
                    .byte_scale = format.byte_scale,
                    .unit = format.unit};
  if (format.table) {
    // Kernels take 128 off, and to add much of that back would cancel their digits.
    layout.zero = 128;
    for (int code = 0; code < 16; ++code)
      layout.table[code / 4] |= (format.level(code) - format.zero + 128U) % 256 << code % 4 * 8;
  }
  int index = 0;
  for (const quant::FactorArray array : factor_arrays(format)) {
    layout.arrays[index++] = {array, layout.factor_bytes, layout.slot_bytes};
    const int bytes = kStripRows * array.bytes;
    layout.factor_bytes += bytes * (array.by_group ? format.groups() : 1);
    layout.slot_bytes += bytes * (array.by_group ? divide_up(kChunkColumns, format.group) : 1);
  }
  return layout;
}

struct Tiles {
  std::byte* codes = nullptr;
  std::byte* factors = nullptr;
  int stride = 0;  ///< in columns: whole chunks
  TileLayout layout;

  /// Of `rows` rows, in whole strips.
  constexpr std::size_t code_bytes(int rows) const {
    return std::size_t{1} * rows * (stride / 8 * layout.code_bits);
  }
  constexpr std::size_t factor_bytes(int rows) const {
    return std::size_t{1} * (rows / kStripRows) *
           (divide_up(stride, quant::kTileWidth) * layout.factor_bytes);
  }

  /// `row` starts a strip.
  constexpr Tiles from(int row) const {
    return {codes + code_bytes(row), factors + factor_bytes(row), stride, layout};
  }

  /// The arrays that have this weight's factors.
  constexpr std::byte* factors_at(int row, int column) const {
    return factors + factor_bytes(row) + column / quant::kTileWidth * layout.factor_bytes;
  }

  /// Adds one lane's share of a row to codes that start as zeros. With 4 or 8 bits, it touches no
  /// other share's words.
  template <int CodeBits>
  constexpr void put_codes(int row, int column, const std::uint8_t* own) const {
    std::byte* const chunk = codes + code_bytes(row - row % kStripRows) +
                             column / kChunkColumns * chunk_code_bytes(CodeBits);
    const int lane = row % kStripRows / 2 * 4 + column % kChunkColumns / kLaneColumns;
    for (int index = 0; index < 4; ++index, own += 4) {
      const std::uint32_t four = own[0] | own[1] << 8 | own[2] << 16 | std::uint32_t{own[3]} << 24;
      const int quad = row % 2 * 4 + index;
      for (int i = 0; i < (8 % CodeBits == 0 ? 1 : quant::kMaxFields); ++i) {
        const quant::Field field = quant::field_of(CodeBits, quad, i);
        std::byte* word = CodeBits == 8 ? codes + code_bytes(row) + column + 4 * index
                                        : chunk + word_offset(CodeBits, field.word, lane);
        *reinterpret_cast<std::uint32_t*>(word) |= field.packed(four);
      }
    }
  }
};

}  // namespace chaski::backend::cuda

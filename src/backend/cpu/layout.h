#pragma once

#include <cstddef>
#include <cstdint>

#include "quant/packing.h"

// How the CPU's kernels find weights and inputs. It is the same for every instruction set.
//
// A matrix is cut into bands of rows, and a band into spans of columns, stored in that order.
// Inside a span the rows are interleaved: a word holds four bytes of each, so that a vector's lane
// owns one output and nothing is ever summed across lanes.
//
//   float32     a word for each column
//   float16     half a word for each column
//   bfloat16    a word for each two columns, side by side in a row's four bytes;
//               or compressed, as compressed_span.h says
//   tiles       the factors' arrays; then `code_bits` words for each block of 32 columns
namespace chaski::backend::cpu {

inline constexpr int kBandRows = 64;
inline constexpr int kSpanColumns = quant::kTileWidth;
inline constexpr int kBlockColumns = 32;
inline constexpr int kWordBytes = 4 * kBandRows;

/// Rows of outputs are too far apart for the processor to fetch them by itself, so whoever writes
/// one band of each fetches this many rows ahead.
inline constexpr int kRowsAhead = 8;

[[gnu::always_inline]] inline void prefetch_band(const float* outputs) {
  for (int i = 0; i < kBandRows; i += 16) __builtin_prefetch(outputs + i, 1);
}

/// A quad is four neighbouring columns, whose codes go to the four bytes that a row has in a word.
inline constexpr int kQuadsPerBlock = kBlockColumns / 4;

/// Bytes before the codes in a span of tiles.
inline int factor_bytes(const quant::TileFormat& format) {
  return kBandRows * (format.scale_bytes() + format.offset_bytes());
}

/// Columns whose products are summed as integers: a group, or a block of a larger one.
inline int summed_columns(const quant::TileFormat& format) {
  return format.group < kBlockColumns ? format.group : kBlockColumns;
}

/// How a matmul's input is stored: as [span][token], each a whole span wide.
struct InputFormat {
  enum class Type { Float32, BFloat16, Int8, TwoLevel };

  Type type = Type::Float32;
  // Integers only: what the weights need added to each group's sum.
  int group = 0;
  int zero = 0;
  bool narrow = false;  ///< half a group's products, less the zero, fit in 16 bits
  // TwoLevel only.
  int top = 0;                 ///< how far the highest level is above the zero
  bool has_one_scale = false;  ///< for a whole span

  bool operator==(const InputFormat&) const = default;
};

/// A span of one token's inputs, rounded to int8. A block is one group or two.
struct Int8Span {
  std::int32_t quads[kSpanColumns / 4];
  float scales[kSpanColumns / kBlockColumns];
  std::int32_t starts[quant::kMaxGroups];  ///< a sum starts here, which takes the weights' zero off
  float totals[quant::kMaxGroups];         ///< of the inputs, which the weights' offset multiplies
};

/// The same, for tiles whose scales have two levels; see two_level_matmul.h.
struct TwoLevelSpan {
  std::int32_t quads[kSpanColumns / 4];
  float scales[kSpanColumns / kBlockColumns];  ///< only the first, if the span has one scale
  // For each pair of groups, in the halves of a word.
  std::int32_t starts[quant::kMaxGroups / 2];
  std::int32_t totals[quant::kMaxGroups / 2];
};

/// One scale for a whole span of inputs is coarser than one for each block, so it is only for
/// weights of so few bits that their own rounding is far larger.
inline constexpr int kMaxBitsForOneScale = 4;

constexpr int span_bytes(InputFormat::Type type) {
  if (type == InputFormat::Type::TwoLevel) return sizeof(TwoLevelSpan);
  if (type == InputFormat::Type::Int8) return sizeof(Int8Span);
  return kSpanColumns * (type == InputFormat::Type::Float32 ? 4 : 2);
}

/// Slots of the KV cache come in runs. A run of one head's keys is [dimension][slot], and a run of
/// its values is [slot][dimension], with the dimensions padded to whole runs too. In int16, which
/// is multiplied in pairs, they are [dimension / 2][slot][2] and [slot / 2][dimension][2].
inline constexpr int kRunSlots = 16;

/// Attention goes through a sequence in tiles that start at multiples of this, so its rounding
/// does not depend on how the sequence was cut into steps.
inline constexpr int kTileSlots = 64;

/// Each segment of this many positions is summed on its own, and the segments are then merged in
/// order. So threads can share a long sequence, with the bits that one thread would give.
inline constexpr int kSegmentSlots = 1024;

}  // namespace chaski::backend::cpu

#pragma once

#include "backend/cpu/kernels/vector_math.h"

namespace chaski::backend::cpu {
namespace {

/// Swaps the two blocks off the diagonal, in each square of twice `Size` lanes.
template <int Size, int... Lane>
CHASKI_INLINE void swap_blocks(Floats (&rows)[kLanes], std::integer_sequence<int, Lane...> lanes) {
  CHASKI_UNROLL for (int row = 0; row < kLanes; ++row) {
    if ((row & Size) != 0) continue;
    const Floats upper = rows[row], lower = rows[row | Size];
    rows[row] =
        __builtin_shufflevector(upper, lower, (Lane & Size ? kLanes + Lane - Size : Lane)...);
    rows[row | Size] =
        __builtin_shufflevector(upper, lower, (Lane & Size ? kLanes + Lane : Lane + Size)...);
  }
  if constexpr (Size > 1) swap_blocks<Size / 2>(rows, lanes);
}

inline void transpose(const float* in, std::size_t in_stride, int rows, int columns, float* out,
                      std::size_t out_stride) {
  const int whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (int row = 0; row < whole_rows; row += kLanes) {
    for (int column = 0; column < whole_columns; column += kLanes) {
      Floats square[kLanes];
      CHASKI_UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] = load_floats(in + (row + i) * in_stride + column);
      }
      swap_blocks<kLanes / 2>(square, std::make_integer_sequence<int, kLanes>());
      CHASKI_UNROLL for (int i = 0; i < kLanes; ++i) {
        store(out + (column + i) * out_stride + row, square[i]);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      out[column * out_stride + row] = in[row * in_stride + column];
  }
}

}  // namespace
}  // namespace chaski::backend::cpu

#pragma once

#include "backend/cpu/kernels/float_matmul.h"

// The matmul of plain rows of float32. See StridedMatmul.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kTileVectors = float_vectors(kFloatTokens);
inline constexpr int kTileColumns = kTileVectors * kLanes;

/// Writes only the first `count` lanes, since another thread may own what follows them.
CHASKI_INLINE void store_first(float* target, Floats values, int count) {
  if (count >= kLanes) return store(target, values);
  float lanes[kLanes];
  store(lanes, values);
  for (int i = 0; i < count; ++i) target[i] = lanes[i];
}

/// Reads only the first `count` values, for the same reason.
CHASKI_INLINE Floats load_own(const float* source, int count) {
  if (count >= kLanes) return load_floats(source);
  float lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = source[i];
  return load_floats(lanes);
}

template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_strided_tile(const StridedMatmul& matmul, int row, int column) {
  const auto [first_a, a_row_stride, a_depth_stride, first_b, b_stride, first_c, c_stride, rows,
              depth, columns, adds] = matmul;
  const float *a = first_a + row * a_row_stride, *b = first_b + column;
  float* c = first_c + row * c_stride + column;
  const int count = Vectors > 1 ? kLanes : columns - column;
  Floats sums[Rows][Vectors];
  CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = adds ? load_own(c + r * c_stride + v * kLanes, count) : Floats{};
    }
  }
  for (int i = 0; i < depth; ++i, a += a_depth_stride, b += b_stride) {
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats factor = splat(a[r * a_row_stride]);
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = multiply_add(load_floats(b + v * kLanes), factor, sums[r][v]);
      }
    }
  }
  CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      store_first(c + r * c_stride + v * kLanes, sums[r][v], count);
    }
  }
}

inline void multiply_strided(const StridedMatmul& matmul) {
  for_each_tile<kFloatTokens>(matmul.rows, [&](int row, auto count) {
    int column = 0;
    for (; column + kTileColumns <= matmul.columns; column += kTileColumns)
      multiply_strided_tile<count, kTileVectors>(matmul, row, column);
    for (; column < matmul.columns; column += kLanes)
      multiply_strided_tile<count, 1>(matmul, row, column);
  });
}

}  // namespace
}  // namespace chaski::backend::cpu

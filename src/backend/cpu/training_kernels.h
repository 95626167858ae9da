#pragma once

#include <cstddef>

#include "ops/kinds.h"

// The inner loops that only training needs. They write exactly the values that they are asked for,
// but read rows in whole vectors, so up to 15 floats after a row's end must be readable.
namespace chaski::backend::cpu {

struct SpanMatmul;

/// c = a × b, or c += a × b. Each value of c is one chain of multiply-adds in the order of depth.
struct StridedMatmul {
  const float* a;  ///< [row][depth], with any strides
  std::size_t a_row_stride, a_depth_stride;
  const float* b;  ///< [depth][column]
  std::size_t b_stride;
  float* c;  ///< [row][column]
  std::size_t c_stride;
  int rows, depth, columns;
  bool adds;
};

/// Adds the gradients of a gating's inputs, in one row. Without `ups`, it is a plain activation.
struct GatingBackward {
  ops::Gating gating;
  const float *gates, *ups, *output_gradient;
  float *gate_gradient, *up_gradient;  ///< either may be null
  int count;
};

struct TrainingKernels {
  /// Writes the span's weights as floats, [column][kBandRows]. It ignores the inputs and the sums.
  void (*read_span)(const SpanMatmul& span, float* out);
  void (*multiply_strided)(const StridedMatmul& matmul);
  void (*gate_backward)(const GatingBackward& task);
};

}  // namespace chaski::backend::cpu

#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/matmul/dispatcher.h"

// The little linear algebra that GPTQ needs, on the engine's own kernels.
namespace chaski::convert {

struct MatrixView {
  float* data;
  int rows, columns;
  std::ptrdiff_t row_stride, column_stride = 1;

  float& operator()(int row, int column) const {
    return data[row * row_stride + column * column_stride];
  }
  MatrixView transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  MatrixView part(int row, int column, int part_rows, int part_columns) const {
    return {data + row * row_stride + column * column_stride, part_rows, part_columns, row_stride,
            column_stride};
  }
};

/// Starts as zeros.
class FloatMatrix {
 public:
  // With a power of two for a stride, a column would fall into one set of the cache.
  FloatMatrix(int rows, int columns)
      : rows_(rows),
        columns_(columns),
        stride_(columns + 16),
        values_(std::size_t{1} * rows * stride_) {}

  MatrixView view() { return {values_.data(), rows_, columns_, stride_}; }

 private:
  int rows_, columns_, stride_;
  std::vector<float> values_;
};

/// No result depends on the number of threads.
class Algebra {
 public:
  /// No sum has more than `max_terms`.
  Algebra(ThreadPool& pool, int max_terms);

  ThreadPool& pool() const { return pool_; }

  /// sum += factor × left × rightᵀ
  void add_product(MatrixView left, MatrixView right, float factor, MatrixView sum);

  /// Replaces the lower triangle of a symmetric matrix by L, where L Lᵀ is that matrix. Returns
  /// false if it is not positive definite.
  bool factorize(MatrixView matrix);

 private:
  ThreadPool& pool_;
  backend::cpu::MatmulDispatcher matmuls_;
};

}  // namespace chaski::convert

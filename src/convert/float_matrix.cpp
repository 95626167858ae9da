#include "convert/float_matrix.h"

#include <algorithm>
#include <cmath>

namespace chaski::convert {
namespace {

namespace cpu = backend::cpu;

constexpr int kRowsAtOnce = 512;
constexpr int kPanelColumns = 128;

/// Solves the first `count` entries of a row of L, given the transpose of the rows above it.
void solve_row(float* row, int count, MatrixView upper) {
  for (int column = 0; column < count; ++column) {
    const float* above = &upper(column, 0);
    const float solved = row[column] /= above[column];
    for (int later = column + 1; later < count; ++later) row[later] -= solved * above[later];
  }
}

}  // namespace

Algebra::Algebra(ThreadPool& pool, int max_terms)
    : pool_(pool),
      matmuls_(cpu::choose_kernels("auto"), pool, FloatType::F32, kRowsAtOnce, max_terms) {}

void Algebra::add_product(MatrixView left, MatrixView right, float factor, MatrixView sum) {
  if (left.columns == 0) return;
  const auto copy_row = [](MatrixView from, int row, int first, std::span<float> values) {
    for (float& value : values) value = from(row, first++);
  };
  Progress progress("packing", 0);
  const cpu::PackedMatrix packed({{quant::computed_rows(right.rows, right.columns, FloatType::F32,
                                                        std::bind_front(copy_row, right))}},
                                 {cpu::choose_kernels("auto"), pool_}, progress);
  cpu::FloatRows inputs(std::min(kRowsAtOnce, left.rows), left.columns);
  cpu::FloatRows outputs(std::min(kRowsAtOnce, left.rows), right.rows);
  for (int first = 0; first < left.rows; first += kRowsAtOnce) {
    const int count = std::min(kRowsAtOnce, left.rows - first);
    pool_.for_each(count, [&](int row, int /*thread*/) {
      copy_row(left, first + row, 0, {inputs.row(row), inputs.row(row) + left.columns});
    });
    matmuls_.multiply({inputs, 0, count}, packed, cpu::MatmulDispatcher::Write::Replace, outputs);
    pool_.for_each(count, [&](int row, int /*thread*/) {
      const float* own = outputs.row(row);
      for (int column = 0; column < right.rows; ++column)
        sum(first + row, column) += factor * own[column];
    });
  }
}

bool Algebra::factorize(MatrixView matrix) {
  FloatMatrix corner(kPanelColumns, kPanelColumns);
  const MatrixView upper = corner.view();
  for (int first = 0; first < matrix.rows; first += kPanelColumns) {
    const int width = std::min(kPanelColumns, matrix.rows - first);
    const MatrixView panel = matrix.part(first, first, matrix.rows - first, width);
    add_product(matrix.part(first, 0, panel.rows, first), matrix.part(first, 0, width, first), -1,
                panel);
    for (int row = 0; row < width; ++row) {
      float* own = &panel(row, 0);
      solve_row(own, row, upper);
      for (int column = 0; column < row; ++column) own[row] -= own[column] * own[column];
      if (!(own[row] > 0)) return false;
      own[row] = std::sqrt(own[row]);
      for (int column = 0; column <= row; ++column) upper(column, row) = own[column];
    }
    pool_.for_each(panel.rows - width, [&](int row, int /*thread*/) {
      solve_row(&panel(width + row, 0), width, upper);
    });
  }
  return true;
}

}  // namespace chaski::convert

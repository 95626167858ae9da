#include "convert/float_matrix.h"

#include <algorithm>

#include <Eigen/Cholesky>

namespace chaski::convert {
namespace {

namespace cpu = backend::cpu;

constexpr int kRowsAtOnce = 512;
constexpr int kPanelColumns = 128;
constexpr int kRowsPerSolve = 64;

using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The view's columns must be adjacent.
Eigen::Map<Dense, Eigen::Unaligned, Eigen::OuterStride<>> dense(MatrixView view) {
  return {view.data, view.rows, view.columns, Eigen::OuterStride<>(view.row_stride)};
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

// Eigen factorises each panel. The updates between panels are nearly all of the work, and they run
// on the engine's matmuls, because Eigen would have one thread and the oldest instruction set.
bool Algebra::factorize(MatrixView matrix) {
  for (int first = 0; first < matrix.rows; first += kPanelColumns) {
    const int width = std::min(kPanelColumns, matrix.rows - first);
    const MatrixView panel = matrix.part(first, first, matrix.rows - first, width);
    add_product(matrix.part(first, 0, panel.rows, first), matrix.part(first, 0, width, first), -1,
                panel);
    auto corner = dense(panel.part(0, 0, width, width));
    const Eigen::LLT<Dense> cholesky(corner);
    if (cholesky.info() != Eigen::Success || !cholesky.matrixLLT().diagonal().allFinite())
      return false;
    corner = cholesky.matrixL();
    pool_.for_each(divide_up(panel.rows - width, kRowsPerSolve), [&](int task, int /*thread*/) {
      const int row = width + task * kRowsPerSolve;
      auto below = dense(panel.part(row, 0, std::min(kRowsPerSolve, panel.rows - row), width));
      cholesky.matrixU().solveInPlace<Eigen::OnTheRight>(below);
    });
  }
  return true;
}

}  // namespace chaski::convert

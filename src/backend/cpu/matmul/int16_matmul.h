#pragma once

#include <vector>

#include "backend/cpu/matmul/dispatcher.h"

// Matmuls of 16-bit floats in int16, for models that never decode. Their steps are bound by
// arithmetic, and int16 is twice as quick as float32 and about as exact as float16.
namespace chaski::backend::cpu {

/// Whether the workload's matrices of 16-bit floats become Int16Matrices.
bool multiplies_in_int16(const Workload& workload, const Kernels& kernels);

/// A matrix as panels, [band][run of columns].
class Int16Matrix final : public Matrix {
 public:
  /// It releases the source's pages.
  Int16Matrix(const ops::LinearWeights& linear, Packer packer, Progress& progress);

  static std::size_t bytes_for(const ops::LinearWeights& linear);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int bands() const { return divide_up(rows_, kPanelColumns); }
  int runs() const { return divide_up(columns_, kPanelDepth); }
  const RoundedPanel& panel(int band, int run) const {
    return pages_.data<RoundedPanel>()[band * runs() + run];
  }
  /// In whole bands, and zeros if the matrix has none.
  const std::vector<float>& bias() const { return bias_; }

 private:
  int rows_, columns_;
  std::vector<float> bias_;
  Pages pages_;
};

/// MatmulDispatcher's two operations, for Int16Matrices. Each row of the input is rounded by
/// itself.
class Int16Dispatcher {
 public:
  using Input = MatmulDispatcher::Input;
  using Write = MatmulDispatcher::Write;

  Int16Dispatcher(const Kernels& kernels, ThreadPool& pool, int max_rows, int max_columns);

  static std::size_t bytes_for(int threads, int max_rows, int max_columns);

  void multiply(const Input& input, const Int16Matrix& weights, Write write, FloatRows& out);
  void multiply_activated(const Input& input, const Int16Matrix* gate, const Int16Matrix& up,
                          ops::Activation activation, FloatRows& out);

 private:
  /// Some rows of the input, times one band.
  struct Task {
    int first_row, rows, band;
    float* sums;  ///< the thread's own room for two results, each [row][kPanelColumns]
  };

  /// Rounds the input, and shares the tasks for a matrix of this shape among the threads.
  void for_each_task(const Input& input, const Int16Matrix& shape, const auto& visit);
  /// Writes the product with its bias, as [row][kPanelColumns].
  void write_product(const Int16Matrix& weights, const Task& task, float* sums) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  int max_rows_;
  Pages runs_;      ///< of the input, [run of columns][row]
  FloatRows sums_;  ///< a row for each thread
};

}  // namespace chaski::backend::cpu

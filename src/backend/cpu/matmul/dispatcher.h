#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "backend/cpu/matmul/band_runner.h"

namespace chaski::backend::cpu {

/// Shares matmuls among threads. No thread splits a sum, so their number changes no result.
class MatmulDispatcher {
 public:
  enum class Write { Replace, Add };

  /// Rows of an input, from `first` on.
  struct Input {
    const FloatRows& rows;
    int first;
    int count;
  };

  MatmulDispatcher(const Kernels& kernels, ThreadPool& pool, FloatType dtype, int max_rows,
                   int max_columns);

  /// With a `type`, for inputs of that type alone.
  static std::size_t bytes_for(int threads, int max_rows, int max_columns,
                               std::optional<InputFormat::Type> type = {});

  void multiply(const Input& input, const PackedMatrix& weights, Write write, FloatRows& out);
  /// activation(gate) × up, or activation(up) if `gate` is null.
  void multiply_activated(const Input& input, const PackedMatrix* gate, const PackedMatrix& up,
                          ops::Activation activation, FloatRows& out);

  BandRunner& runner() { return runner_; }

 private:
  struct Use {
    const quant::WeightRows::Shape* segment;
    int input;  ///< in `prepared_`
  };

  /// One thread's task: some neighbouring bands of each matrix, times some tokens.
  struct Task {
    int first_band;
    int bands;
    int first_token;
    int tokens;
  };
  using Matrices = std::initializer_list<const PackedMatrix*>;

  void prepare(const Input& input, Matrices matrices);
  /// Calls `finish(band, task, sums)` with sums as [matrix][token][kBandRows].
  template <typename Finish>
  void for_each_band(const Input& input, Matrices matrices, const Finish& finish);
  /// Returns the sums as [band][matrix][token][kBandRows].
  float* run_task(Matrices matrices, const Task& task, int thread) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  BandRunner runner_;
  std::size_t input_bytes_;
  std::vector<Pages> input_pages_;
  std::vector<PreparedInput> prepared_;  ///< the current input, once for each format that is needed
  std::vector<Use> uses_;
};

}  // namespace chaski::backend::cpu

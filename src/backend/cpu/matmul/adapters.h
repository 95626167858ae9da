#pragma once

#include <vector>

#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// The loaded LoRA adapters. A row's result does not depend on the other rows.
class Adapters {
 public:
  /// Weights are kept in float16, unless `dtype` is float32. `widest` is of inputs and outputs.
  Adapters(const Kernels& kernels, ThreadPool& pool, FloatType dtype, const StepLimits& limits,
           int widest);

  void load(int slot, const model::Adapter& adapter);
  /// The slot of each row that later calls work on.
  void assign(std::vector<int> slots);
  void keep_output_rows(const Step& step);
  void add(const FloatRows& in, int matmul, FloatRows& out);

 private:
  /// A few ranks of a matmul. In memory come their `a` as [input][rank], and then their `b` as
  /// [band][rank][output], from the first band to the last that is not all zeros.
  struct Strip {
    std::size_t offset;
    int first_band, bands;
  };
  struct Loaded {
    std::vector<std::vector<Strip>> matmuls;
    Pages pages;
  };
  /// Some rows of one adapter, in `rows_`.
  struct Task {
    int slot, first, count;
  };

  void add_strip(const Strip& strip, const Task& task, int inputs, const FloatRows& in,
                 FloatRows& out, int first_row) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  FloatType type_;
  std::vector<Loaded> loaded_;
  FloatRows gathered_inputs_, gathered_sums_;  ///< for rows that are not neighbours
  std::vector<int> slots_, rows_;
  std::vector<Task> tasks_;
};

}  // namespace chaski::backend::cpu

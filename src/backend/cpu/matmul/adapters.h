#pragma once

#include <vector>

#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "backend/device.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// The loaded LoRA adapters. A row's result does not depend on the other rows.
class Adapters {
 public:
  /// Weights are kept in float16, unless `dtype` is float32. `widest` is of inputs and outputs.
  Adapters(const Kernels& kernels, ThreadPool& pool, FloatType dtype, const StepLimits& limits,
           int widest);

  void load(int slot, std::span<const ops::LowRank> matmuls);
  void begin(const Step& step);
  /// `holds_outputs` is as in View.
  void add(const FloatRows& in, bool holds_outputs, int matmul, FloatRows& out);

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
  /// Some rows of one adapter, as a range of Assignment::rows.
  struct Task {
    int slot, first, count;
  };
  struct Assignment {
    std::vector<int> rows;  ///< sorted by slot
    std::vector<Task> tasks;
  };

  static Assignment assign(const std::vector<int>& slots);

  void add_strip(const Strip& strip, const Task& task, int inputs, const FloatRows& in,
                 FloatRows& out, int first_row) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  FloatType type_;
  std::vector<Loaded> loaded_;
  FloatRows gathered_inputs_, gathered_sums_;  ///< for rows that are not neighbours
  Assignment of_tokens_, of_outputs_;
};

}  // namespace chaski::backend::cpu

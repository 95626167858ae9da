#pragma once

#include <cstddef>

#include "backend/cpu/kernels.h"
#include "base/units.h"

namespace chaski::backend::cpu {

/// The SoftmaxSums of a task's rows, in the caller's memory, and the merging of its segments.
class SoftmaxRows {
 public:
  static std::size_t floats_for(std::size_t rows, int head_size) {
    return round_up<std::size_t>(rows * (padded_head_size(head_size) + 2), kRunSlots);
  }

  SoftmaxRows(float* memory, const AttentionTask& task);

  const SoftmaxSums& sums() const { return sums_; }

  /// Adds the next segment.
  void merge(const SoftmaxRows& later) const;

  /// Writes the outputs as [token][head][dimension]. `sinks` is null, or has a score for each head
  /// that takes its share of the softmax and has no value.
  void finish(const float* sinks, float* out, std::size_t token_stride) const;

 private:
  int tokens_, heads_, head_size_, width_;
  SoftmaxSums sums_;
};

}  // namespace chaski::backend::cpu

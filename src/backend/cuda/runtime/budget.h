#pragma once

#include "backend/cuda/matmul/dispatcher.h"

namespace chaski::backend::cuda {

/// Refuses a workload that this back end cannot run. It needs no card.
void check_supported(const Workload& workload);

/// Why the model itself does not run on CUDA, whatever its types. Empty if it does.
std::string obstacle_for(const Workload& workload);

/// What a workload needs of a card beside its weights. The card need not be there.
class Budget {
 public:
  static constexpr int kLogitRows = 512;

  /// Refuses only types that no card runs, so that the planner can size any model.
  Budget(Card card, Workload workload);

  const Workload& workload() const { return workload_; }
  BatchLimits default_batch() const;
  FloatType type_of(const BufferSpec& buffer) const {
    return buffer.precision == Precision::Residual ? FloatType::F32 : workload_.dtype;
  }
  std::uint64_t working_bytes(int rows) const;
  std::uint64_t cache_bytes_per_token() const;
  const MatmulDispatcher::Needs& matmul_needs() const { return needs_; }

 private:
  Card card_;
  Workload workload_;
  MatmulDispatcher::Needs needs_;
  std::uint64_t padding_bytes_ = 0;
};

}  // namespace chaski::backend::cuda

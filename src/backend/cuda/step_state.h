#pragma once

#include <optional>

#include "backend/cuda/matmul/dispatcher.h"
#include "backend/cuda/runtime/transfers.h"

namespace chaski::backend::cuda {

/// What CUDA's operations and its sampler both work with.
struct StepState {
  StepState(Gpu& gpu, const Workload& workload, int max_rows, bool uses_graphs)
      : launcher(gpu, uses_graphs),
        transfers(gpu),
        matmuls(gpu, launcher, workload.dtype, max_rows, workload.widest_sum),
        last_tokens(gpu.allocate(max_rows * sizeof(TokenId))) {}

  TokenId* last_token_ids() const { return reinterpret_cast<TokenId*>(last_tokens.get()); }

  Launcher launcher;
  Transfers transfers;
  MatmulDispatcher matmuls;
  Memory last_tokens;  ///< by output of the step before
  const Step* step = nullptr;
  std::optional<StepRecords> records;
  bool has_sampled = false;
};

}  // namespace chaski::backend::cuda

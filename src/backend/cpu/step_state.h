#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/matmul/dispatcher.h"
#include "backend/cpu/rank_exchange.h"
#include "backend/step.h"

namespace chaski::backend::cpu {

/// What the CPU's operations and its sampler both work with.
struct StepState {
  const Kernels& kernels;
  ThreadPool& pool;
  MatmulDispatcher matmuls;
  std::optional<RankExchange> exchange;  ///< with several ranks
  const Step* step = nullptr;
  std::vector<TokenId> last_tokens;  ///< by output of the step before
};

}  // namespace chaski::backend::cpu

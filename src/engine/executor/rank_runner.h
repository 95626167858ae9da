#pragma once

#include "engine/executor/rank_pool.h"
#include "engine/executor/runner.h"

namespace chaski::engine {

/// Runs the model on the ranks of the replica that `options` name.
std::unique_ptr<Runner> open_rank_runner(RankPool& pool, const model::Model& model,
                                         const EngineOptions& options);

}  // namespace chaski::engine

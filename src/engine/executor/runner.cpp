#include "engine/executor/runner.h"

#include "backend/devices.h"
#include "base/error.h"
#include "engine/executor/rank_pool.h"
#include "engine/executor/rank_runner.h"
#include "model/sharding/shard.h"

namespace chaski::engine {
namespace {

/// Null for a model that runs in this process.
RankPool* pool_for(const model::Model& model, const EngineOptions& options) {
  check_sizes(options);
  backend::check_device_options(options);
  model::check_ranks(model.spec, options.tensor_parallel_size);
  const int ranks = options.tensor_parallel_size * options.data_parallel_size;
  // Under mpirun, the ranks are for the server's model that generates.
  if (ranks == 1 && (parallel::own_role() == parallel::Role::Alone || model.spec.pooling))
    return nullptr;
  if (model.options.model.empty()) fail("ranks can only run a model that open_model gave");
  return &RankPool::with_ranks(ranks);
}

}  // namespace

void prepare_ranks(const model::Model& model, const EngineOptions& options) {
  pool_for(model, options);
}

std::unique_ptr<Runner> open_runner(const model::Model& model, const EngineOptions& options,
                                    std::shared_ptr<SharedPool> threads) {
  RankPool* pool = pool_for(model, options);
  return pool != nullptr ? open_rank_runner(*pool, model, options)
                         : open_device_runner(model, options, {.threads = std::move(threads)});
}

}  // namespace chaski::engine

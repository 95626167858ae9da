#pragma once

#include "chaski/options.h"
#include "model/spec.h"

namespace chaski::engine {

/// The options as an embedding model or a reranker runs with them. Refuses those that it would not
/// follow. Any other model's stay as they are.
EngineOptions for_pooling(const model::ModelSpec& spec, EngineOptions options);

}  // namespace chaski::engine

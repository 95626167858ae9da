#pragma once

#include <functional>
#include <list>

#include "server/options.h"
#include "server/replicas/replicas.h"

namespace chaski::server::retrieval {

/// Loads the embedding models and rerankers that are served beside the first model, in their order,
/// and notes in `neighbours` what that one then shares with them. `first` has its options.
std::list<Replicas> load_engines(const ServerOptions& options, const EngineOptions& first,
                                 engine::Neighbours& neighbours,
                                 const std::function<void()>& on_failure);

}  // namespace chaski::server::retrieval

#pragma once

#include <functional>
#include <span>
#include <vector>

#include "chaski/engine.h"
#include "model/pooling/spec.h"

// What becomes of the vectors that a pooling head gives.
namespace chaski::engine {

using Vector = std::vector<float>;

/// Cuts an embedding to its dimensions and normalises it, or takes a score's sigmoid.
void finish_vector(const model::PoolingSpec& head, const PoolingParams& params, Vector& vector);

/// The score of each of so many documents, from the results of `PoolingPrompts::to_score`.
std::vector<float> scores_from(std::span<const Vector> results, std::size_t documents);

/// Runs the requests on an idle engine, and gives `take` each one's vector, in order. `on_step` is
/// as for `Engine::generate`.
void run_pooling(Engine& engine, std::vector<Request> requests,
                 const std::function<void(Vector)>& take,
                 const std::function<void(int)>& on_step = {});

/// The same, with all vectors kept.
std::vector<Vector> pool_all(Engine& engine, std::vector<Request> requests,
                             const std::function<void(int)>& on_step = {});

}  // namespace chaski::engine

#pragma once

#include <functional>
#include <memory>

#include "backend/step.h"
#include "engine/decoding/drafter.h"

namespace chaski::engine {

/// Runs a step to its end. No other step is in flight.
using RunStep = std::function<backend::StepResult(const backend::Step&)>;

/// Guesses with the checkpoint's own draft head, in one short step for each token of the drafts.
std::unique_ptr<Drafter> head_drafter(RunStep run, int cache_groups, double cost);

}  // namespace chaski::engine

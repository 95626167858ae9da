#pragma once

#include <vector>

#include "backend/device.h"

namespace chaski::backend::cuda {

/// A prompt of so many tokens, all cached in the first block.
Step placeholder_prompt(int rows, const Workload& workload);

/// A step of each kind that gets a graph, and one of the largest size. They are only rehearsed.
std::vector<Step> steps_to_rehearse(const Workload& workload, const StepLimits& limits);

}  // namespace chaski::backend::cuda

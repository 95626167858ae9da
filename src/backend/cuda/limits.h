#pragma once

#include "backend/cuda/runtime/gpu.h"
#include "backend/device.h"

namespace chaski::backend::cuda {

/// The least time that the card takes over what `work` queues, in a few trials.
double best_seconds(Gpu& gpu, const std::function<void()>& work);

DeviceLimits measure_limits(Gpu& gpu, FloatType type, bool in_fp8);

}  // namespace chaski::backend::cuda

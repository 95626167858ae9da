#pragma once

#include "backend/backend.h"
#include "backend/cuda/gpu.h"

namespace chaski::backend::cuda {

DeviceLimits measure_limits(Gpu& gpu, FloatType type);

}  // namespace chaski::backend::cuda

#pragma once

#include "backend/cpu/kernels.h"
#include "backend/device.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// Times loops of reads and of arithmetic on all of `pool`, for under a second.
DeviceLimits measure_limits(const Kernels& kernels, ThreadPool& pool, const InputFormat& format);

}  // namespace chaski::backend::cpu

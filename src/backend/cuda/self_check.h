#pragma once

#include "backend/cuda/runtime/gpu.h"
#include "backend/workload.h"

namespace chaski::backend::cuda {

/// Runs the kernels that the workload will use on small inputs, and throws an Error that names
/// those whose result is not the CPU's.
void check_kernels(Gpu& gpu, const Workload& workload, bool takes_adapters);

}  // namespace chaski::backend::cuda

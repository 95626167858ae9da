#pragma once

#include "backend/cuda/runtime/gpu.h"
#include "backend/device.h"
#include "chaski/options.h"

namespace chaski::backend::cuda {

/// Refuses a workload that this back end cannot run. It takes little memory until `reserve`.
std::unique_ptr<Device> open_device(std::unique_ptr<Gpu> gpu, Workload workload,
                                    const EngineOptions& options, parallel::Group* group = nullptr);

}  // namespace chaski::backend::cuda

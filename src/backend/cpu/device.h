#pragma once

#include <memory>

#include "backend/device.h"
#include "backend/devices.h"

namespace chaski::backend::cpu {

DeviceInfo describe_device();

/// It takes little memory until `reserve`.
std::unique_ptr<Device> open_device(Workload workload, const EngineOptions& options,
                                    const RankPlacement& placement = {});

}  // namespace chaski::backend::cpu

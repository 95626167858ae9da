#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "chaski/options.h"

namespace chaski::backend {

/// A back end of this build, and the device that it would use.
struct DeviceInfo {
  std::string backend;  ///< as `--device` names it
  int cores = 0;
  std::uint64_t available_memory = 0;
  std::vector<std::string> built_paths;   ///< as `--isa` names them, slowest first
  std::vector<std::string> usable_paths;  ///< the last is the default
  std::string name;
  std::string problem;  ///< why it cannot be used, if so
};

std::vector<DeviceInfo> list_devices();

void check_device_options(const EngineOptions& options);

}  // namespace chaski::backend

#include "backend/devices.h"

#include "backend/cpu/device.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "base/error.h"
#include "base/thread_pool.h"

namespace chaski::backend {
namespace {

DeviceInfo describe_gpu() {
  try {
    const std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu();
    return {"cuda", gpu->card().multiprocessors, gpu->free_memory(), {}, {}, gpu->card().name};
  } catch (const Error& error) {
    return {.backend = "cuda", .problem = error.what()};
  }
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector devices = {cpu::describe_device()};
  if (cuda::is_built()) devices.push_back(describe_gpu());
  return devices;
}

void check_device_options(const EngineOptions& options) {
  if (options.device != "gcu") check_choice("--device", options.device, {"auto", "cpu", "cuda"});
  check_flag("--threads", options.threads, 1, ThreadPool::kMaxThreads);
  if (options.device == "cuda" && options.isa != "auto")
    fail("--isa is for the CPU; leave it out, or use --device cpu");
}

}  // namespace chaski::backend

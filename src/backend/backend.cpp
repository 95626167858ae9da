#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/open_gpu.h"
#include "base/error.h"
#include "base/log.h"

namespace chaski::backend {
namespace {

constexpr int kMostThreads = 1024;

Device describe_gpu() {
  try {
    const std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu();
    return {"cuda", gpu->card().multiprocessors, gpu->free_memory(), {}, {}, gpu->card().name};
  } catch (const Error& error) {
    return {.backend = "cuda", .problem = error.what()};
  }
}

}  // namespace

std::vector<Device> list_devices() {
  std::vector devices = {cpu::describe_device()};
  if (cuda::is_built()) devices.push_back(describe_gpu());
  return devices;
}

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options) {
  check_choice("--device", options.device, {"auto", "cpu", "cuda"});
  check_flag("--threads", options.threads, 1, kMostThreads);
  const bool needs_gpu = options.device == "cuda";
  if (needs_gpu && options.isa != "auto")
    fail("--isa is for the CPU; leave it out, or use --device cpu");
  if (options.device != "cpu" && options.isa == "auto") {
    try {
      return cuda::open_backend(cuda::open_gpu(), model, options);
    } catch (const Error& error) {
      if (needs_gpu) fail("--device cuda cannot be used: {}", error.what());
      if (dynamic_cast<const cuda::NoGpu*>(&error) == nullptr)
        log_warning("running on the CPU: {}", error.what());
    }
  }
  if (options.enforce_eager)
    log_note("--enforce-eager changes nothing: the CPU captures no graphs");
  return cpu::open_backend(model, options);
}

}  // namespace chaski::backend

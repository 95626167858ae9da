#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread_pool.h"

namespace chaski::backend {
namespace {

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

void check_device_options(const EngineOptions& options) {
  if (options.device != "gcu") check_choice("--device", options.device, {"auto", "cpu", "cuda"});
  check_flag("--threads", options.threads, 1, ThreadPool::kMaxThreads);
  if (options.device == "cuda" && options.isa != "auto")
    fail("--isa is for the CPU; leave it out, or use --device cpu");
}

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options,
                                      const RankPlacement& placement) {
  check_device_options(options);
  if (options.device != "cpu" && options.isa == "auto") {
    try {
      return cuda::open_backend(cuda::open_gpu(placement.place_on_host, placement.ranks_on_host),
                                model::for_card(model), options, placement.group);
    } catch (const cuda::TooFewGpus&) {
      throw;
    } catch (const Error& error) {
      if (options.device == "cuda") fail("--device cuda cannot be used: {}", error.what());
      if (dynamic_cast<const cuda::NoGpu*>(&error) == nullptr && placement.place_on_host == 0)
        log_warning("running on the CPU: {}", error.what());
    }
  }
  return cpu::open_backend(model, options, placement);
}

}  // namespace chaski::backend

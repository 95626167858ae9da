#include "decoder/open_device.h"

#include "backend/cpu/device.h"
#include "backend/cuda/device.h"
#include "backend/cuda/runtime/budget.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "backend/cuda/self_check.h"
#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "decoder/workload.h"

namespace chaski::decoder {
namespace {

namespace cuda = backend::cuda;

std::unique_ptr<backend::Device> open_card(const model::Model& model, const EngineOptions& options,
                                           const backend::RankPlacement& placement) {
  // Without a driver, what CUDA could not run is of no interest to `auto`.
  if (options.device != "cuda") cuda::require_driver();
  backend::Workload workload = workload_of(for_card(model), options.max_loras.has_value());
  cuda::check_supported(workload);
  std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu(placement.place_on_host, placement.ranks_on_host);
  const Stopwatch checking;
  cuda::check_kernels(*gpu, workload, options.max_loras.has_value());
  log_note("the card's kernels agree with the CPU's; checked in {:.2f} s", checking.seconds());
  return cuda::open_device(std::move(gpu), std::move(workload), options, placement.group);
}

}  // namespace

std::unique_ptr<backend::Device> open_device(const model::Model& model,
                                             const EngineOptions& options,
                                             const backend::RankPlacement& placement) {
  backend::check_device_options(options);
  if (model.spec.pooling && options.device == "cuda")
    fail("--device cuda cannot be used: embedding models and rerankers run only on the CPU");
  if (options.device != "cpu" && options.isa == "auto") {
    try {
      return open_card(model, options, placement);
    } catch (const cuda::TooFewGpus&) {
      throw;
    } catch (const Error& error) {
      if (options.device == "cuda") fail("--device cuda cannot be used: {}", error.what());
      if (dynamic_cast<const cuda::NoGpu*>(&error) == nullptr && placement.place_on_host == 0)
        log_warning("running on the CPU: {}", error.what());
    }
  }
  return backend::cpu::open_device(workload_of(model, options.max_loras.has_value()), options,
                                   placement);
}

}  // namespace chaski::decoder

#include "backend/cuda/runtime/open_gpu.h"

#include "base/error.h"
#include "base/system/module.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kAmpere = 80;

OpenGpu find_opener() {
  if (!is_built()) throw NoGpu("this build has no CUDA back end; build it with nvcc on the PATH");
  try {
    return reinterpret_cast<OpenGpu>(find_in_module("cuda", "chaski_open_gpu"));
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    if (cause.find("libcuda.so.1") != std::string_view::npos)
      throw NoGpu("NVIDIA's driver is not installed: there is no libcuda.so.1");
    if (cause.find("libcublasLt") == std::string_view::npos) throw;
    fail("{}; install NVIDIA's cuBLAS, or chaski[cuda] with pip", cause);
  }
}

}  // namespace

bool is_built() {
  return std::filesystem::exists(module_path("cuda"));
}

void require_driver() {
  find_opener();
}

std::unique_ptr<Gpu> open_gpu(int place, int ranks) {
  std::unique_ptr<Gpu> gpu(find_opener()(place));
  if (!gpu) throw NoGpu("NVIDIA's driver sees no card; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (const Card& card = gpu->card(); card.capability < kAmpere) {
    fail("{} has compute capability {}.{}, and chaski needs 8.0 (Ampere) or later", card.name,
         card.capability / 10, card.capability % 10);
  }
  if (const int cards = gpu->card().count_on_host; cards < ranks) {
    throw TooFewGpus(fmt::format(
        "{} ranks on one host need a GPU each, and it has {}; lower --tensor-parallel-size or "
        "--data-parallel-size, or use --device cpu",
        ranks, cards));
  }
  return gpu;
}

}  // namespace chaski::backend::cuda

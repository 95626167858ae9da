#pragma once

#include "backend/cuda/runtime/gpu.h"
#include "chaski/error.h"

namespace chaski::backend::cuda {

/// This build or this machine has nothing for CUDA, which on most machines is no news.
class NoGpu : public Error {
 public:
  using Error::Error;
};

class TooFewGpus : public Error {
 public:
  using Error::Error;
};

bool is_built();

/// Throws NoGpu unless the module and NVIDIA's driver load. It opens no card.
void require_driver();

/// The card of one of the ranks on this host. Throws NoGpu, TooFewGpus, or another Error for a GPU
/// that cannot be used.
std::unique_ptr<Gpu> open_gpu(int place = 0, int ranks = 1);

}  // namespace chaski::backend::cuda

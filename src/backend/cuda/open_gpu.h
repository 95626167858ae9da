#pragma once

#include "backend/cuda/gpu.h"
#include "chaski/error.h"

namespace chaski::backend::cuda {

/// This build or this machine has nothing for CUDA, which on most machines is no news.
class NoGpu : public Error {
 public:
  using Error::Error;
};

bool is_built();

/// Throws NoGpu, or another Error for a GPU that cannot be used.
std::unique_ptr<Gpu> open_gpu();

}  // namespace chaski::backend::cuda

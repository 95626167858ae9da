#pragma once

#include <string>

#include <cuda_runtime_api.h>

#include "chaski/error.h"

namespace chaski::backend::cuda {

class Nccl;

struct Queue {
  cudaStream_t stream;
  bool overlaps_kernels;  ///< programmatic dependent launch
  const Nccl* ranks;
  /// If it is set, a kernel is not launched, and only says how many blocks fit on a multiprocessor.
  int* resident_blocks;
};

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw DeviceError(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status));
}

}  // namespace chaski::backend::cuda

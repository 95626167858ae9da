#pragma once

#include <cuda_runtime.h>

#include "backend/cuda/nvidia/queue.h"

// The one way to start a kernel. The tests have a header of this name for the host.
namespace chaski::backend::cuda {

template <typename Kernel, typename Arguments>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResidentBlocks)
    enter(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) std::byte shared[];
  Kernel::run(arguments, *reinterpret_cast<typename Kernel::Shared*>(shared));
}

/// Returns whether the kernel's code waits for the kernel before it. Code that was built for a card
/// before Hopper does not, on whichever card it runs.
inline bool prepare_kernel(const void* kernel, int shared_bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "preparing a kernel");
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "preparing a kernel");
  return attributes.ptxVersion >= 90;
}

/// A kernel has `kThreads`, the `kResidentBlocks` that its registers must leave room for, a type
/// `Shared`, and `run(arguments, shared)`. It may use only the first `shared_bytes` of that type.
template <typename Kernel, typename Arguments>
void launch_grid(Queue& queue, int blocks_x, int blocks_y, const Arguments& arguments,
                 int shared_bytes = sizeof(typename Kernel::Shared)) {
  const auto* const kernel = reinterpret_cast<const void*>(enter<Kernel, Arguments>);
  static const bool can_overlap = prepare_kernel(kernel, sizeof(typename Kernel::Shared));
  if (queue.resident_blocks != nullptr) {
    return check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(queue.resident_blocks, kernel,
                                                               Kernel::kThreads, shared_bytes),
                 "sizing a kernel");
  }

  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks_x, blocks_y);
  config.blockDim = dim3(Kernel::kThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = queue.stream;
  config.attrs = &overlap;
  config.numAttrs = queue.overlaps_kernels && can_overlap ? 1 : 0;
  check(cudaLaunchKernelEx(&config, enter<Kernel, Arguments>, arguments), "launching a kernel");
}

}  // namespace chaski::backend::cuda

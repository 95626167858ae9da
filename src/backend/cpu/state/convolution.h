#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/state/chunk_order.h"
#include "backend/cpu/state/history.h"

namespace chaski::backend::cpu {

class CpuConvolution final : public Convolution {
 public:
  /// See Device::upload_convolution.
  CpuConvolution(const ops::ConvolutionShape& shape, std::span<const float> weights,
                 const StepLimits& limits);

  /// See Ops::add_convolved.
  void add(const Kernels& kernels, ThreadPool& pool, const ChunkOrder& chunks, const FloatRows& in,
           FloatRows& out);

 private:
  ops::ConvolutionShape shape_;
  std::vector<float> weights_;  ///< [tap][column]
  CpuHistory history_;
};

}  // namespace chaski::backend::cpu

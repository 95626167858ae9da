#pragma once

#include <map>

#include "backend/cuda/runtime/gpu.h"

namespace chaski::backend::cuda {

/// Finds the library's fastest algorithm for each size of matmul, among those that give the very
/// bits of its first. So neither when it tunes nor how the timings fall can change a result.
class Tuner {
 public:
  explicit Tuner(Gpu& gpu) : gpu_(gpu) {}

  /// Waits for the queue, and takes only the weights and the sizes of `matmul`. Each size is tuned
  /// once.
  void tune(DenseMatmul matmul);
  int algorithm_for(const DenseMatmul& matmul) const;

 private:
  Gpu& gpu_;
  std::map<DenseMatmul::Kind, int> fastest_;
};

}  // namespace chaski::backend::cuda

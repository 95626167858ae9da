#pragma once

#include <map>

#include "backend/cuda/runtime/gpu.h"

namespace chaski::backend::cuda {

/// Finds the library's fastest algorithm for each size of product, among those that give the very
/// bits of its first. So neither when it tunes nor how the timings fall can change a result.
class Tuner {
 public:
  explicit Tuner(Gpu& gpu) : gpu_(gpu) {}

  /// Waits for the queue, and leaves `product.out` alone. Each size is tuned once.
  void tune(DenseProduct product);
  int algorithm_for(const DenseProduct& product) const;

 private:
  Gpu& gpu_;
  std::map<DenseProduct::Kind, int> fastest_;
};

}  // namespace chaski::backend::cuda

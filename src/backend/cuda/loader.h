#pragma once

#include <array>

#include "backend/cuda/device_memory.h"
#include "base/thread_pool.h"

namespace chaski::backend::cuda {

struct DeviceMatrix final : Matrix {
  DeviceMatrix(DeviceRows weights, DeviceFloats bias)
      : weights(std::move(weights)), bias(std::move(bias)) {}

  DeviceRows weights;
  DeviceFloats bias;
};

/// Brings weights to the device. Threads read the next rows while the last are on their way.
class Loader {
 public:
  Loader(Gpu& gpu, int threads) : gpu_(gpu), pool_(threads) {}

  std::unique_ptr<DeviceMatrix> load(const model::Linear& linear, FloatType type,
                                     Progress& progress);

 private:
  struct Stage {
    GrowingMemory memory{GrowingMemory::Place::Host};
    std::unique_ptr<Marker> emptied;
  };

  void upload(const quant::WeightRows& source, const Rows& target, Progress& progress);

  Gpu& gpu_;
  ThreadPool pool_;
  std::array<Stage, 3> stages_;
  std::size_t uploads_ = 0;
};

}  // namespace chaski::backend::cuda

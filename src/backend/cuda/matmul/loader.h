#pragma once

#include <array>

#include "backend/cuda/matmul/device_matrix.h"
#include "base/thread_pool.h"

namespace chaski::backend::cuda {

/// Brings weights to the device. Threads read the next rows while the last are on their way.
class Loader {
 public:
  Loader(Gpu& gpu, int threads) : gpu_(gpu), pool_(threads) {}

  std::unique_ptr<DeviceMatrix> load(const ops::LinearWeights& linear, FloatType type,
                                     Progress& progress);
  /// `target` is zeros, and may be wider than the stack.
  void load_into(const Stack& stack, const Tiles& target, FloatType type, Progress& progress);

 private:
  struct Stage {
    GrowingMemory memory{GrowingMemory::Place::Host};
    std::unique_ptr<Marker> emptied;
  };

  /// `scales` is null, or has one for each row.
  struct TileTarget {
    Tiles tiles;
    float* scales;
  };

  void load_floats(const Stack& stack, Rows target, Progress& progress);
  void upload_floats(const quant::WeightRows& source, int first, int count, const Rows& target);
  void upload_tiles(const Stack& stack, const TileTarget& target, Progress& progress);
  void round_on_device(const Stack& stack, const TileTarget& target, Progress& progress);
  /// Matrices with one order, which come one after another, share its copy.
  std::shared_ptr<const std::byte> upload_order(const quant::ColumnOrder& order);
  Stage& take_stage(std::size_t bytes);

  Gpu& gpu_;
  ThreadPool pool_;
  std::array<Stage, 3> stages_;
  std::size_t uploads_ = 0;
  GrowingMemory unrounded_{GrowingMemory::Place::Device};
  quant::ColumnOrder last_order_;
  std::shared_ptr<const std::byte> last_device_order_;
};

}  // namespace chaski::backend::cuda

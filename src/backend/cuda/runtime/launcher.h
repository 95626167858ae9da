#pragma once

#include <map>

#include "backend/cuda/matmul/tuner.h"

namespace chaski::backend::cuda {

/// Sends a step's operations to the card: one by one, or as the graph of an earlier step like it.
/// A size runs eagerly the first time, which loads its kernels, and is captured the second. Only a
/// size that keeps coming is worth tuning, and it is then captured again.
class Launcher {
 public:
  static constexpr int kStepsBeforeTuning = 32;

  Launcher(Gpu& gpu, bool uses_graphs) : gpu_(gpu), tuner_(gpu), uses_graphs_(uses_graphs) {}

  /// Regular steps with the same arguments here must have the same operations, to the last
  /// argument.
  void begin(int rows, bool is_regular, bool has_adapters = false);
  void launch(const Operation& operation);
  void multiply(const DenseMatmul& matmul);
  void end();

  /// For when memory that they name has moved.
  void forget_graphs();

 private:
  enum class Mode { Eager, Tuning, Capture, Replay };

  struct Size {
    std::uint64_t steps = 0;
    std::unique_ptr<Graph> graph;
  };

  Gpu& gpu_;
  Tuner tuner_;
  bool uses_graphs_;
  std::map<std::tuple<int, bool, bool>, Size> sizes_;
  Size* size_ = nullptr;
  Mode mode_ = Mode::Eager;
};

}  // namespace chaski::backend::cuda

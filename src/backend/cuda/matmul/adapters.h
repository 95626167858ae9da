#pragma once

#include "backend/cuda/runtime/device_memory.h"
#include "backend/cuda/runtime/launcher.h"

namespace chaski::backend::cuda {

/// The loaded LoRA adapters. Kernels find them through a table that never moves, so graphs outlast
/// them.
class Adapters {
 public:
  Adapters(Gpu& gpu, int matmuls, const StepLimits& limits, int max_rows);

  void load(int slot, std::span<const ops::LowRank> matmuls);
  /// `slots` is on the device, with one for each of `rows`.
  void add(Launcher& launcher, int rows, const int* slots, const Rows& in, int matmul,
           const Rows& out) const;

 private:
  Gpu& gpu_;
  int slots_, max_rank_;
  std::vector<LowRankWeights> table_;  ///< [matmul][slot]
  std::vector<Memory> weights_;        ///< by slot
  Memory device_table_, narrow_;
};

}  // namespace chaski::backend::cuda

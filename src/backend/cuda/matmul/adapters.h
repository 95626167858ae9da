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
  /// `tiles` is on the device.
  void add(Launcher& launcher, std::span<const AdapterTile> tiles, const Rows& in, int matmul,
           const Rows& out) const;

 private:
  std::size_t narrow_bytes(int max_rows) const;

  Gpu& gpu_;
  int slots_, max_rank_;
  std::vector<LowRankWeights> table_;  ///< [matmul][slot]
  std::vector<Memory> weights_;        ///< by slot
  Memory device_table_, narrow_;
};

}  // namespace chaski::backend::cuda

#pragma once

#include <optional>

#include "backend/cuda/runtime/device_memory.h"
#include "backend/cuda/runtime/launcher.h"

namespace chaski::backend::cuda {

/// The one FP8 copy of activations. The operation that makes them writes it where that is wanted
/// and possible; otherwise a kernel of its own does.
class Fp8Inputs {
 public:
  static std::uint64_t bytes_for(int rows, int columns) {
    return std::uint64_t{1} * rows * (padded(columns) + 2 * sizeof(float));
  }
  void make_room(Gpu& gpu, int rows, int columns);

  /// What an operation is to write beside `out`. `scale` is set if its consumer takes FP8: see
  /// quant::WeightRows::Shape.
  Fp8Rows beside(const Rows& out, std::optional<float> scale);
  /// For an operation that writes neither whole rows nor their padding.
  Fp8Rows beside_parts_of(const DeviceRows& out, std::optional<float> scale);
  /// Must follow any other change to activations.
  void forget() { source_ = nullptr; }

  /// The copy for a matmul.
  Fp8Rows of(Launcher& launcher, int rows, const Rows& in, float scale);
  /// Stand for the rows' scales when all have one fixed scale.
  const float* ones() const { return ones_.data(); }

 private:
  DeviceFloats ones_;
  GrowingMemory codes_{GrowingMemory::Place::Device}, scales_{GrowingMemory::Place::Device};
  const std::byte* source_ = nullptr;  ///< of what the copy holds
  float scale_ = 0;
};

}  // namespace chaski::backend::cuda

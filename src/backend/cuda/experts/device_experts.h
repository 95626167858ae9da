#pragma once

#include <span>

#include "backend/cuda/matmul/device_matrix.h"

namespace chaski::backend::cuda {

class Loader;

/// One projection of all the experts of a layer, as the card will keep it: one matrix, in which
/// each expert has the same number of rows and columns.
struct ExpertStacks {
  /// Experts that differ in more than the unit of their scales become floats.
  ExpertStacks(std::span<const ops::ExpertWeights> experts,
               ops::LinearWeights ops::ExpertWeights::* projection, FloatType type);

  std::uint64_t device_bytes() const;

  std::vector<Stack> stacks;  ///< by expert
  Tiles tiles;                ///< with no memory yet
  int outputs;                ///< of one expert, padded
  bool is_ordered;            ///< some expert has its columns in an order of its own
};

/// The same on the card.
struct ExpertMatrix {
  ExpertMatrix(Gpu& gpu, Loader& loader, std::span<const ops::ExpertWeights> experts,
               ops::LinearWeights ops::ExpertWeights::* projection, FloatType type,
               Progress& progress);

  const int* device_orders() const { return reinterpret_cast<const int*>(order_memory.get()); }

  Tiles tiles;
  int outputs;
  Memory memory, order_memory;
  DeviceFloats bias, units;
};

struct DeviceExperts final : Experts {
  DeviceExperts(Gpu& gpu, Loader& loader, std::span<const ops::ExpertWeights> weights,
                FloatType type, Progress& progress);

  ExpertMatrix gate, up, down;
  bool shares_a_kernel;  ///< the gate and the up projection have one format and one order
};

/// Its weights are float32 whatever the model's type, since a rounding could choose another expert.
struct DeviceRouter final : Router {
  DeviceRouter(Gpu& gpu, const ops::RouterWeights& source, const ops::Routing& routing);

  ops::Routing routing;
  int logits;
  DeviceRows weights;
  DeviceFloats bias, choice_bias, scales;
};

}  // namespace chaski::backend::cuda

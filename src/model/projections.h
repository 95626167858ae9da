#pragma once

#include <vector>

#include "model/spec.h"

// The one table of a model's matmuls, for loading, adapters, ranks, conversion and planning.
namespace chaski::model {

/// A dense projection's place in its layer. Routers and routed experts are apart from these.
enum class Part {
  Qkv,              ///< the first matmul of attention or of a delta net
  AttentionOutput,  ///< the last matmul of either
  Gate,
  Up,
  Down,
  LayerInputGate,
  LayerInputOutput,
  Index,  ///< the queries and the key of block-sparse attention
  // The gates of several streams, for each of the two blocks.
  AttentionStreamsDown,
  AttentionStreamsUp,
  MlpStreamsDown,
  MlpStreamsUp,
  NgramKey,
  NgramValue
};
inline constexpr int kParts = static_cast<int>(Part::NgramValue) + 1;

/// Numbers the projections of a model, with gaps for parts that a layer lacks.
constexpr int index_of(int layer, Part part) {
  return layer * kParts + static_cast<int>(part);
}

struct Projection {
  int layer;
  Part part;
  int inputs;
  std::vector<int> segments;  ///< how many outputs each makes, such as Q, K and V
  bool has_bias;

  int outputs() const;
  int index() const { return index_of(layer, part); }
  /// The part that reads the same input, and stands for both in calibration.
  Part input() const { return part == Part::Gate ? Part::Up : part; }
};

/// Attention's and the MLP's come first, in the order in which they run.
std::vector<Projection> projections_of(const ModelSpec& spec, int layer);
std::vector<Projection> projections_of(const ModelSpec& spec);

}  // namespace chaski::model

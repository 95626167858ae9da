#pragma once

#include <compare>
#include <set>

#include "backend/workload.h"
#include "model/weights.h"

namespace chaski::model {
struct Model;
}

// What the decoder will ask of a device. Sizing and allocating both start here.
namespace chaski::decoder {

/// What passes between operations.
enum class Use {
  Hidden,          ///< the residual stream
  Normed,          ///< a block's input
  Qkv,             ///< queries, keys and values
  Attended,        ///< attention's result, before its output projection
  Gates,           ///< the gate's outputs, in steps with adapters
  Expanded,        ///< the MLP's activations
  Branch,          ///< a block's output, when it cannot be added to the residual as it is made
  Routes,          ///< a router's results
  Mixed,           ///< the experts' output, when it has a norm of its own
  LayerInputs,     ///< of all layers, side by side
  LayerInputRows,  ///< what the table adds to those
  Index,           ///< the index queries and key of block-sparse attention
  // With several streams.
  NormedStreams,
  StreamGates,  ///< the low rank that the gates are made from, and then the gates of a block's
                ///< output
  StreamRank,   ///< that low rank, activated
  StreamMix,    ///< the gates of a block's input
  NgramTokens,
  Ngrams,  ///< the table's rows
  Draft,   ///< the draft head's residual stream
  // A pooling head's dense layers write to these two by turns.
  Dense,
  NextDense,
};

/// Layers share a buffer only at one width, because a row's padding must stay zero.
struct BufferKey {
  Use use;
  int columns;

  backend::BufferSpec spec() const {
    return {columns, use == Use::Hidden || use == Use::Routes ? backend::Precision::Residual
                                                              : backend::Precision::Operand};
  }
  auto operator<=>(const BufferKey&) const = default;
};

/// The output of a pooling head's dense layer.
inline BufferKey dense_buffer(const model::PoolingSpec& pooling, int layer) {
  return {layer % 2 == 0 ? Use::Dense : Use::NextDense, pooling.dense[layer].outputs};
}

std::set<BufferKey> buffers_of(const model::ModelSpec& spec, bool takes_adapters);

backend::AttentionParams params_of(const model::AttentionSpec& attention,
                                   const model::LayerWeights& weights);

backend::Workload workload_of(const model::Model& model, bool takes_adapters);

}  // namespace chaski::decoder

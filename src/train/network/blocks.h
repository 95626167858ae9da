#pragma once

#include <optional>

#include "train/network/weight_store.h"
#include "train/operations/attention.h"
#include "train/operations/experts.h"

// The blocks of decoder/blocks/, in operations that have a backward pass. Each `forward` takes the
// norm of the residual stream, and returns what the block adds to the stream.
namespace chaski::train {

/// One layer, as its blocks are made.
struct LayerSource {
  WeightStore& store;
  int index;
  const model::LayerWeights& weights;

  const model::LayerSpec& spec() const { return store.spec().layers[index]; }
  const model::TensorNames& names() const { return store.names(); }
  /// `name` is within the layer.
  std::optional<Norm> norm(const std::string& name,
                           const std::optional<ops::NormWeights>& own) const {
    if (!own) return std::nullopt;
    return store.norm(names().layer(index) + name, *own);
  }
};

/// A layer's keys and values, after their norms and RoPE.
struct KeysAndValues {
  Tensor keys, values;
};

class AttentionBlock {
 public:
  AttentionBlock(const LayerSource& layer, const Rope& rope);

  /// A layer that borrows its keys and values reads `kv`, and any other sets it.
  Tensor forward(Tape& tape, const Pass& pass, const Tensor& x, KeysAndValues& kv) const;

 private:
  model::AttentionSpec spec_;
  backend::AttentionParams params_;
  const Rope& rope_;
  Linear qkv_, output_;
  std::optional<Norm> query_norm_, key_norm_, value_norm_;
};

class DeltaNetBlock {
 public:
  DeltaNetBlock(const LayerSource& layer, const ops::DeltaNetShape& shape,
                const ops::DeltaNetWeights& weights);

  Tensor forward(Tape& tape, const Pass& pass, const Tensor& x) const;

 private:
  ops::DeltaNetShape shape_;
  const ops::DeltaNetWeights& weights_;
  std::vector<float> taps_;  ///< [tap][channel]
  Linear input_, output_;
  Norm norm_;
};

class MlpBlock {
 public:
  explicit MlpBlock(const LayerSource& layer);

  Tensor forward(Tape& tape, const Pass& pass, const Tensor& x) const;

 private:
  model::MlpSpec spec_;
  Linear expand_, down_;
};

class ExpertsBlock {
 public:
  ExpertsBlock(const LayerSource& layer, const model::ExpertsSpec& spec);

  /// `x` is the norm of `hidden`.
  Tensor forward(Tape& tape, const Pass& pass, const Tensor& x, const Tensor& hidden) const;

 private:
  struct OwnNorms {
    Norm router, input, output, shared_output;
  };

  Linear router_;
  RoutedExperts experts_;
  std::optional<MlpBlock> shared_;
  std::optional<Linear> shared_gate_;
  std::optional<OwnNorms> norms_;
};

}  // namespace chaski::train

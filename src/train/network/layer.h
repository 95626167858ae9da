#pragma once

#include <variant>

#include "train/network/blocks.h"

namespace chaski::train {

/// What the layers of one pass share, beside the residual stream.
struct SharedTensors {
  std::map<int, KeysAndValues> lent;  ///< by the layer that made them
  Tensor layer_inputs;                ///< [row][layer × width], in a model that has them
};

/// hidden += mixer(norm(hidden)), and then hidden += mlp(norm(hidden)).
class Layer {
 public:
  Layer(const LayerSource& source, const Rope& rope);

  /// Whether later layers attend to this one's keys and values.
  bool lends_kv() const { return lends_kv_; }

  Tensor forward(Tape& tape, const Pass& pass, const Tensor& input, SharedTensors& shared) const;

 private:
  /// hidden += norm(output(activation(gate(hidden)) × the layer's own input))
  struct LayerInputBlock {
    Linear gate, output;
    Norm norm;
  };

  Tensor mix(Tape& tape, const Pass& pass, const Tensor& x, SharedTensors& shared) const;

  int index_, kv_source_;
  bool lends_kv_ = false;
  const model::LayerSpec& spec_;
  float scale_;
  Norm mixer_norm_;
  std::optional<Norm> mlp_norm_, after_mixer_, after_mlp_;
  std::variant<AttentionBlock, DeltaNetBlock> mixer_;
  std::variant<MlpBlock, ExpertsBlock> mlp_;
  std::optional<LayerInputBlock> layer_input_;
};

}  // namespace chaski::train

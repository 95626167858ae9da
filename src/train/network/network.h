#pragma once

#include "train/network/layer.h"

namespace chaski::train {

/// A model from tokens to losses, and back to the gradients of its parameters.
class Network {
 public:
  /// All that it is given must outlive it. It reads no weights until `weights().load`.
  Network(const model::Model& model, const model::TensorNames& names, const Method& method,
          Workspace& workspace);

  WeightStore& weights() { return store_; }

  /// The loss at each token of the pass.
  std::vector<float> evaluate(const Pass& pass) const;
  /// The same, and adds `weight` times the gradient of their sum. The last `kept_layers` keep their
  /// activations, and the others work them out again, to the same bits.
  std::vector<float> train(const Pass& pass, float weight, int kept_layers) const;

 private:
  struct LayerInputs {
    Linear table, projection;
    Norm norm;
  };

  const Rope& rope_of(int layer);
  Tensor embed(Tape& tape, const Pass& pass, SharedTensors& shared) const;
  std::vector<float> run(Tape& tape, const Pass& pass, float weight, int kept_layers) const;

  const model::ModelSpec& spec_;
  Workspace& workspace_;
  WeightStore store_;
  std::deque<Rope> ropes_;
  Linear embedding_;
  std::optional<Norm> embedding_norm_;
  std::optional<LayerInputs> layer_inputs_;
  std::deque<Layer> layers_;
  Norm final_norm_;
  Linear head_;
};

}  // namespace chaski::train

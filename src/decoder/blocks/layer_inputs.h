#pragma once

#include <cmath>
#include <memory>
#include <numbers>

#include "decoder/linear.h"

// Gemma 4's small models give each layer an input that depends only on the token.
namespace chaski::decoder {

inline backend::Buffer& layer_input_buffer(const Workspace& workspace, Use use) {
  return workspace.buffer(use, workspace.spec().layer_count() * workspace.spec().layer_input_width);
}

/// Makes the inputs of all layers.
class LayerInputs {
 public:
  LayerInputs(const Workspace& workspace, const model::LayerInputWeights& weights,
              Progress& progress)
      : spec_(workspace.spec()),
        inputs_(layer_input_buffer(workspace, Use::LayerInputs)),
        looked_up_(layer_input_buffer(workspace, Use::LayerInputRows)),
        table_(workspace.device().upload(weights.table, backend::MatrixUse::Lookup, progress)),
        projection_(
            workspace.device().upload(weights.projection, backend::MatrixUse::Matmul, progress)),
        norm_(workspace.upload(weights.norm)) {}

  View rows(const Pass& pass) const { return pass.view(inputs_); }

  /// inputs = (norm(projection(embedded) / √hidden) + √width × table[token]) / √2
  void forward(const Pass& pass, View embedded) const {                 // [row][hidden]
    const View inputs = rows(pass), looked_up = pass.view(looked_up_);  // [row][layer × width]
    pass.ops.linear(embedded, *projection_, inputs);
    pass.ops.scale(1 / std::sqrt(static_cast<float>(spec_.hidden)), inputs);
    pass.ops.norm_runs(*norm_, 0, spec_.layer_count(), inputs);
    pass.ops.embed(*table_, {spec_.first_own_token(), spec_.own_tokens()}, looked_up);
    if (spec_.ranks > 1) pass.ops.sum_over_ranks(looked_up);
    pass.ops.add(looked_up, std::sqrt(static_cast<float>(spec_.layer_input_width)), inputs);
    pass.ops.scale(1 / std::numbers::sqrt2_v<float>, inputs);
  }

 private:
  const model::ModelSpec& spec_;
  backend::Buffer &inputs_, &looked_up_;
  std::unique_ptr<backend::Matrix> table_, projection_;
  Norm norm_;
};

/// hidden += norm(output(activation(gate(hidden)) × the layer's input)). Each rank does all of it.
class LayerInputBlock {
 public:
  explicit LayerInputBlock(const LayerSource& layer)
      : width_(layer.workspace.spec().layer_input_width),
        first_column_(layer.index * width_),
        activation_(layer.spec().mlp.activation),
        inputs_(layer_input_buffer(layer.workspace, Use::LayerInputs)),
        gates_(layer.workspace.buffer(Use::Gates, width_)),
        branch_(layer.workspace.buffer(Use::Branch, layer.workspace.spec().hidden)),
        gate_(layer, model::Part::LayerInputGate, layer.workspace.hidden()),
        output_(layer, model::Part::LayerInputOutput,
                layer.workspace.buffer(Use::Expanded, width_)),
        norm_(layer.workspace.upload(layer.weights.layer_input_norm)) {}

  void add_to(const Pass& pass, View hidden) const {                    // [row][hidden]
    const View gates = pass.view(gates_), gated = output_.input(pass);  // [row][width]
    gate_.forward(pass, hidden, gates);
    pass.ops.copy_columns(pass.view(inputs_), first_column_, gated);
    pass.ops.activate(activation_, &gates, gated);
    output_.forward(pass, gated, pass.view(branch_));
    pass.ops.add_norm(pass.view(branch_), *norm_, hidden);
  }

 private:
  int width_, first_column_;
  ops::Activation activation_;
  backend::Buffer &inputs_, &gates_, &branch_;
  Linear gate_, output_;
  Norm norm_;
};

}  // namespace chaski::decoder

#include "decoder/linear.h"

namespace chaski::decoder {

using model::Part;

Linear::Linear(const LayerSource& layer, Part part, backend::Buffer& input)
    : part_(part),
      adapter_index_(index_of(layer.index, part)),
      input_(input),
      matrix_(layer.workspace.device().upload(layer.weights.at(part), backend::MatrixUse::Matmul,
                                              layer.progress)) {}

Linear::Linear(const Workspace& workspace, const ops::LinearWeights& weights,
               backend::Buffer& input, Progress& progress)
    : input_(input),
      matrix_(workspace.device().upload(weights, backend::MatrixUse::Matmul, progress)) {}

View Linear::input(const Pass& pass) const {
  View view = pass.view(input_);
  view.consumer = matrix_.get();
  return view;
}

void Linear::forward(const Pass& pass, View in, View out) const {
  tap(pass, in);
  pass.ops.linear(in, *matrix_, out);
  adapt(pass, in, out);
}

void Linear::add_to(const Pass& pass, View in, View residual) const {
  tap(pass, in);
  pass.ops.add_linear(in, *matrix_, residual);
  adapt(pass, in, residual);
}

void Linear::tap(const Pass& pass, View in) const {
  if (pass.tap && part_ && part_ != Part::Gate) pass.tap(*part_, in);
}

void Linear::adapt(const Pass& pass, View in, View out) const {
  if (pass.has_adapters && part_) pass.ops.add_low_rank(in, adapter_index_, out);
}

ActivatedLinear::ActivatedLinear(const LayerSource& layer, const model::MlpSpec& spec,
                                 backend::Buffer& input)
    : activation_(spec.activation),
      gate_(spec.gated ? std::optional(Linear(layer, Part::Gate, input)) : std::nullopt),
      up_(layer, Part::Up, input),
      gates_(layer.workspace.optional_buffer(Use::Gates, spec.width)) {
  if (gate_) layer.workspace.device().pair_up(*gate_->matrix_, *up_.matrix_);
}

void ActivatedLinear::forward(const Pass& pass, View in, View out) const {
  if (!pass.has_adapters) {
    up_.tap(pass, in);
    return pass.ops.activated_linear(in, gate_ ? gate_->matrix_.get() : nullptr, *up_.matrix_,
                                     activation_, out);
  }
  // Adapters come before the activation, so it cannot be fused with the matmuls.
  const View gates = gate_ ? pass.view(*gates_) : View{};
  if (gate_) gate_->forward(pass, in, gates);
  up_.forward(pass, in, out);
  pass.ops.activate(activation_, gate_ ? &gates : nullptr, out);
}

}  // namespace chaski::decoder

#include "train/network/layer.h"

#include "train/operations/elementwise.h"

namespace chaski::train {
namespace {

std::variant<AttentionBlock, DeltaNetBlock> mixer_of(const LayerSource& source, const Rope& rope) {
  if (source.spec().delta_net && source.weights.delta_net)
    return DeltaNetBlock(source, *source.spec().delta_net, *source.weights.delta_net);
  return AttentionBlock(source, rope);
}

std::variant<MlpBlock, ExpertsBlock> mlp_of(const LayerSource& source) {
  if (const std::optional<model::ExpertsSpec>& experts = source.spec().experts)
    return ExpertsBlock(source, *experts);
  return MlpBlock(source);
}

}  // namespace

Layer::Layer(const LayerSource& source, const Rope& rope)
    : index_(source.index),
      kv_source_(source.store.spec().kv_source_of(index_)),
      spec_(source.spec()),
      scale_(source.weights.scale),
      mixer_norm_(source.store.norm(source.names().layer(index_) + source.names().attention_norm,
                                    source.weights.attention_norm)),
      mlp_norm_(source.norm(source.names().mlp_norm, source.weights.mlp_norm)),
      after_mixer_(
          source.norm(source.names().attention_output_norm, source.weights.attention_output_norm)),
      after_mlp_(source.norm(source.names().mlp_output_norm, source.weights.mlp_output_norm)),
      mixer_(mixer_of(source, rope)),
      mlp_(mlp_of(source)) {
  const model::ModelSpec& model = source.store.spec();
  for (int later = index_ + 1; later < model.layer_count(); ++later)
    lends_kv_ |= model.kv_source_of(later) == index_;
  if (const auto norm =
          source.norm(source.names().layer_input_norm, source.weights.layer_input_norm))
    layer_input_ = {source.store.projection(index_, {model::Part::LayerInputGate}),
                    source.store.projection(index_, {model::Part::LayerInputOutput}), *norm};
}

Tensor Layer::mix(Tape& tape, const Pass& pass, const Tensor& x, SharedTensors& shared) const {
  if (const auto* net = std::get_if<DeltaNetBlock>(&mixer_)) return net->forward(tape, pass, x);
  KeysAndValues own;
  return std::get<AttentionBlock>(mixer_).forward(
      tape, pass, x, lends_kv_ || kv_source_ != index_ ? shared.lent[kv_source_] : own);
}

Tensor Layer::forward(Tape& tape, const Pass& pass, const Tensor& input,
                      SharedTensors& shared) const {
  const auto add_branch = [&](const Tensor& hidden, const Tensor& branch,
                              const std::optional<Norm>& norm) {
    return norm ? add(tape, hidden, norm->forward(tape, branch))
                : add(tape, hidden, branch, spec_.wiring.output_scale);
  };
  Tensor x = mixer_norm_.forward(tape, input);
  Tensor hidden = add_branch(input, mix(tape, pass, x, shared), after_mixer_);
  if (mlp_norm_) x = mlp_norm_->forward(tape, spec_.wiring.parallel ? input : hidden);
  const auto* dense = std::get_if<MlpBlock>(&mlp_);
  hidden =
      add_branch(hidden,
                 dense != nullptr ? dense->forward(tape, pass, x)
                                  : std::get<ExpertsBlock>(mlp_).forward(tape, pass, x, hidden),
                 after_mlp_);
  if (layer_input_) {
    const Tensor gates = layer_input_->gate.forward(tape, pass, hidden);
    const Tensor own = shared.layer_inputs.some_columns(index_ * gates.columns(), gates.columns());
    const Tensor gated = gate(tape, {spec_.mlp.activation}, gates, &own);
    hidden =
        add_branch(hidden, layer_input_->output.forward(tape, pass, gated), layer_input_->norm);
  }
  return scale(tape, hidden, scale_);
}

}  // namespace chaski::train

#include "decoder/layer.h"

namespace chaski::decoder {
namespace {

std::variant<AttentionBlock, DeltaNetBlock> load_mixer(const LayerSource& source) {
  const model::LayerSpec& spec = source.spec();
  if (spec.delta_net && source.weights.delta_net)
    return DeltaNetBlock(source, *spec.delta_net, *source.weights.delta_net);
  return AttentionBlock(source, spec.attention);
}

std::variant<MlpBlock, ExpertsBlock> load_mlp(const LayerSource& source) {
  const model::LayerSpec& spec = source.spec();
  if (spec.experts) return ExpertsBlock(source, *spec.experts);
  return MlpBlock(source, spec.mlp);
}

}  // namespace

Layer::Layer(const LayerSource& source)
    : is_parallel_(source.spec().wiring.parallel),
      is_post_norm_(source.spec().wiring.post_norm),
      mixer_input_(source, source.weights.attention_norm, model::Part::AttentionStreamsDown,
                   model::Part::AttentionStreamsUp),
      mlp_input_(source, source.weights.mlp_norm.value_or(source.weights.attention_norm),
                 model::Part::MlpStreamsDown, model::Part::MlpStreamsUp),
      mixer_(load_mixer(source)),
      mlp_(load_mlp(source)),
      after_mixer_(source.workspace, source.weights.attention_output_norm,
                   source.spec().wiring.output_scale),
      after_mlp_(source.workspace, source.weights.mlp_output_norm,
                 source.spec().wiring.output_scale),
      scale_(source.weights.scale) {
  if (source.weights.layer_input_norm) layer_input_.emplace(source);
  const std::optional<model::NgramSpec>& ngrams = source.spec().ngrams;
  if (ngrams && source.weights.ngrams) ngrams_.emplace(source, *ngrams, *source.weights.ngrams);
}

void Layer::mix(const Pass& pass, View hidden) const {
  if (ngrams_) ngrams_->add_to(pass, hidden);
  const auto run = [&](const auto& mixer) {
    const View normed = is_post_norm_ ? hidden : mixer.input(pass);
    mixer_input_.forward(pass, hidden, normed);
    mixer.forward(pass, normed);
  };
  std::visit(run, mixer_);
}

void Layer::cache(const Pass& pass, View hidden) const {
  const auto& attention = std::get<AttentionBlock>(mixer_);
  mixer_input_.forward(pass, hidden, attention.input(pass));
  attention.cache(pass, attention.input(pass));
}

void Layer::finish(const Pass& pass, View hidden) const {
  const auto input_of = [&](const auto& mlp) { return mlp.input(pass); };
  const View normed = is_post_norm_ ? hidden : std::visit(input_of, mlp_);
  if (is_parallel_) mlp_input_.forward(pass, hidden, normed);
  after_mixer_.add(pass, mixer_output(), hidden);
  if (!is_parallel_) mlp_input_.forward(pass, hidden, normed);
  if (const auto* mlp = std::get_if<MlpBlock>(&mlp_)) {
    mlp->forward(pass, normed);
    after_mlp_.add(pass, mlp->output(), hidden);
  } else {
    after_mlp_.add(pass, std::get<ExpertsBlock>(mlp_).forward(pass, normed, hidden), hidden);
  }
  if (layer_input_) layer_input_->add_to(pass, hidden);
  if (scale_ != 1) pass.ops.scale(scale_, hidden);
}

const Linear& Layer::mixer_output() const {
  return std::visit([](const auto& mixer) -> const Linear& { return mixer.output(); }, mixer_);
}

}  // namespace chaski::decoder

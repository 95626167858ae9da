#include "decoder/layer.h"

namespace chaski::decoder {
namespace {

std::variant<MlpBlock, ExpertsBlock> load_mlp(const LayerSource& source) {
  const model::LayerSpec& spec = source.spec();
  if (spec.experts) return ExpertsBlock(source, *spec.experts);
  return MlpBlock(source, spec.mlp);
}

}  // namespace

Layer::Layer(const LayerSource& source)
    : is_parallel_(source.spec().wiring.parallel),
      attention_norm_(source.workspace.upload(source.weights.attention_norm)),
      mlp_norm_(
          source.workspace.upload(source.weights.mlp_norm.value_or(source.weights.attention_norm))),
      attention_(source, source.spec().attention),
      mlp_(load_mlp(source)),
      after_attention_(source.workspace, source.weights.attention_output_norm,
                       source.spec().wiring.output_scale),
      after_mlp_(source.workspace, source.weights.mlp_output_norm,
                 source.spec().wiring.output_scale),
      scale_(source.weights.scale) {
  if (source.weights.layer_input_norm) layer_input_.emplace(source);
}

void Layer::mix(const Pass& pass, View hidden) const {
  const View normed = attention_.input(pass);
  pass.ops.norm(hidden, *attention_norm_, normed);
  attention_.forward(pass, normed);
}

void Layer::finish(const Pass& pass, View hidden) const {
  const View normed = std::visit([&](const auto& mlp) { return mlp.input(pass); }, mlp_);
  if (is_parallel_) pass.ops.norm(hidden, *mlp_norm_, normed);
  after_attention_.add(pass, attention_.output(), hidden);
  if (!is_parallel_) pass.ops.norm(hidden, *mlp_norm_, normed);
  if (const auto* mlp = std::get_if<MlpBlock>(&mlp_)) {
    mlp->forward(pass, normed);
    after_mlp_.add(pass, mlp->output(), hidden);
  } else {
    after_mlp_.add(pass, std::get<ExpertsBlock>(mlp_).forward(pass, normed, hidden), hidden);
  }
  if (layer_input_) layer_input_->add_to(pass, hidden);
  if (scale_ != 1) pass.ops.scale(scale_, hidden);
}

}  // namespace chaski::decoder

#include "decoder/layer.h"

namespace chaski::decoder {

Layer::Layer(const LayerSource& source)
    : is_parallel_(source.spec().wiring.parallel),
      attention_norm_(source.workspace.upload(source.weights.attention_norm)),
      mlp_norm_(
          source.workspace.upload(source.weights.mlp_norm.value_or(source.weights.attention_norm))),
      attention_(source, source.spec().attention),
      mlp_(source, source.spec().mlp),
      after_attention_(source.workspace, source.weights.attention_output_norm,
                       source.spec().wiring.output_scale),
      after_mlp_(source.workspace, source.weights.mlp_output_norm,
                 source.spec().wiring.output_scale) {}

void Layer::mix(const Pass& pass, View hidden) const {
  const View normed = attention_.input(pass);
  pass.ops.norm(hidden, *attention_norm_, normed);
  attention_.forward(pass, normed);
}

void Layer::finish(const Pass& pass, View hidden) const {
  const View normed = mlp_.input(pass);
  if (is_parallel_) pass.ops.norm(hidden, *mlp_norm_, normed);
  after_attention_.add(pass, attention_.output(), hidden);
  if (!is_parallel_) pass.ops.norm(hidden, *mlp_norm_, normed);
  mlp_.forward(pass, normed);
  after_mlp_.add(pass, mlp_.output(), hidden);
}

}  // namespace chaski::decoder

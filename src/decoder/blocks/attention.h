#pragma once

#include "decoder/linear.h"

namespace chaski::decoder {

/// Causal self-attention, with grouped KV heads.
class AttentionBlock {
 public:
  AttentionBlock(const LayerSource& layer, const model::AttentionSpec& spec)
      : params_(params_of(spec)),
        positions_(layer.workspace.positions_of(layer.index)),
        cache_{layer.workspace.cache_place_of(layer.index), layer.cache_scales},
        qkv_buffer_(layer.workspace.buffer(Use::Qkv, spec.heads.qkv_width())),
        query_norm_(layer.workspace.upload(layer.weights.query_norm)),
        key_norm_(layer.workspace.upload(layer.weights.key_norm)),
        qkv_(layer, model::Part::Qkv, layer.workspace.normed()),
        output_(layer, model::Part::AttentionOutput,
                layer.workspace.buffer(Use::Attended, spec.heads.query_width())) {}

  View input(const Pass& pass) const { return qkv_.input(pass); }

  /// softmax(scale × rope(Q) rope(K)ᵀ) V, as the input of `output`.
  void forward(const Pass& pass, View x) const {  // [row][hidden]
    const View qkv = pass.view(qkv_buffer_);      // [row][(heads + 2 × KV heads) × head size]
    const View attended = output_.input(pass);    // [row][heads × head size]
    qkv_.forward(pass, x, qkv);
    if (query_norm_) pass.ops.norm_heads(params_.heads, *query_norm_, *key_norm_, qkv);
    pass.ops.attend(params_, positions_, cache_, qkv, attended);
  }

  /// The last projection, which Residual runs.
  const Linear& output() const { return output_; }

 private:
  backend::AttentionParams params_;
  const backend::PositionTables& positions_;
  backend::CacheView cache_;
  backend::Buffer& qkv_buffer_;
  Norm query_norm_, key_norm_;
  Linear qkv_, output_;
};

}  // namespace chaski::decoder

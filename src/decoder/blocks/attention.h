#pragma once

#include "decoder/blocks/attention_index.h"

namespace chaski::decoder {

/// Self-attention, with grouped KV heads.
class AttentionBlock {
 public:
  AttentionBlock(const LayerSource& layer, const model::AttentionSpec& spec)
      : params_(params_of(spec, layer.weights)),
        positions_(layer.workspace.positions_of(layer.index)),
        cache_{layer.workspace.cache_place_of(layer.index), layer.cache_scales, spec.borrows_kv},
        qkv_buffer_(layer.workspace.buffer(Use::Qkv, spec.input_width())),
        query_norm_(layer.workspace.upload(layer.weights.query_norm)),
        key_norm_(layer.workspace.upload(layer.weights.key_norm)),
        value_norm_(layer.workspace.upload(value_norm_of(spec))),
        qkv_(layer, model::Part::Qkv, layer.workspace.normed()),
        output_(layer, model::Part::AttentionOutput,
                layer.workspace.buffer(Use::Attended, spec.heads.query_width())),
        has_gate_(spec.output_gate) {
    if (layer.index == layer.workspace.spec().layer_count()) params_.origin = 1;
    if (spec.index.size > 0) index_.emplace(layer, spec.index);
  }

  View input(const Pass& pass) const { return qkv_.input(pass); }

  /// softmax(scale × rope(Q) rope(K)ᵀ) V, times the sigmoid of any gate, as the input of `output`.
  void forward(const Pass& pass, View x) const {  // [row][hidden]
    const View qkv = pass.view(qkv_buffer_);      // [row][(heads + 2 × KV heads) × head size]
    const View attended = output_.input(pass);    // [row][heads × head size]
    project(pass, x, qkv);
    if (index_) {
      pass.ops.attend_sparsely(params_, positions_, cache_, index_->rows(pass), qkv, attended);
    } else if (!params_.is_causal) {
      pass.ops.attend_both_ways(params_, qkv, attended);
    } else {
      pass.ops.attend(params_, positions_, cache_, qkv, attended);
    }
    if (has_gate_) pass.ops.gate_by_columns(qkv, params_.heads.qkv_width(), attended);
  }

  /// Only caches what later tokens will attend to.
  void cache(const Pass& pass, View x) const {
    const View qkv = pass.view(qkv_buffer_);
    project(pass, x, qkv);
    pass.ops.cache_kv(params_, positions_, cache_, qkv);
  }

  /// The last projection, which Residual runs.
  const Linear& output() const { return output_; }

 private:
  static std::optional<ops::NormWeights> value_norm_of(const model::AttentionSpec& spec) {
    if (!spec.value_norm || spec.borrows_kv) return std::nullopt;
    return ops::NormWeights{std::vector<float>(spec.heads.size, 1)};
  }

  void project(const Pass& pass, View x, View qkv) const {
    qkv_.forward(pass, x, qkv);
    normalize_heads(pass, qkv);
    if (index_) index_->forward(pass, x, params_, positions_, cache_);
  }

  void normalize_heads(const Pass& pass, View qkv) const {
    const ops::Heads& heads = params_.heads;
    if (key_norm_) pass.ops.norm_heads(heads, *query_norm_, *key_norm_, qkv);
    if (query_norm_ && !key_norm_) pass.ops.norm_runs(*query_norm_, 0, heads.queries, qkv);
    if (value_norm_)
      pass.ops.norm_runs(*value_norm_, heads.query_width() + heads.kv_width(), heads.kv, qkv);
  }

  backend::AttentionParams params_;
  const backend::PositionTables& positions_;
  backend::CacheView cache_;
  backend::Buffer& qkv_buffer_;
  Norm query_norm_, key_norm_, value_norm_;
  Linear qkv_, output_;
  bool has_gate_;
  std::optional<AttentionIndex> index_;
};

}  // namespace chaski::decoder

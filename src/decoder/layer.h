#pragma once

#include <optional>
#include <variant>

#include "decoder/blocks/attention.h"
#include "decoder/blocks/experts.h"
#include "decoder/blocks/layer_inputs.h"
#include "decoder/blocks/residual.h"

namespace chaski::decoder {

/// hidden += attention(norm(hidden)), and then hidden += mlp(norm(hidden)), in two halves.
class Layer {
 public:
  explicit Layer(const LayerSource& source);

  /// The half in which rows see each other. Its result is in `mixed`.
  void mix(const Pass& pass, View hidden) const;
  View mixed(const Pass& pass) const { return attention_.output().input(pass); }
  /// The half that takes each row by itself.
  void finish(const Pass& pass, View hidden) const;

 private:
  bool is_parallel_;
  Norm attention_norm_, mlp_norm_;
  AttentionBlock attention_;
  std::variant<MlpBlock, ExpertsBlock> mlp_;
  Residual after_attention_, after_mlp_;
  std::optional<LayerInputBlock> layer_input_;
  float scale_;
};

}  // namespace chaski::decoder

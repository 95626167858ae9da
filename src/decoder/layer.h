#pragma once

#include <optional>
#include <variant>

#include "decoder/blocks/attention.h"
#include "decoder/blocks/delta_net.h"
#include "decoder/blocks/experts.h"
#include "decoder/blocks/layer_inputs.h"
#include "decoder/blocks/ngrams.h"
#include "decoder/blocks/residual.h"

namespace chaski::decoder {

/// hidden += mixer(norm(hidden)), and then hidden += mlp(norm(hidden)), in two halves. The mixer is
/// attention or a delta net. In a post-norm layer, each norm's result also replaces `hidden`.
class Layer {
 public:
  explicit Layer(const LayerSource& source);

  /// The half in which rows see each other. Its result is in `mixed`.
  void mix(const Pass& pass, View hidden) const;
  View mixed(const Pass& pass) const { return mixer_output().input(pass); }
  /// The part of `mix` that later tokens need, in a layer with attention.
  void cache(const Pass& pass, View hidden) const;
  /// The half that takes each row by itself.
  void finish(const Pass& pass, View hidden) const;

 private:
  const Linear& mixer_output() const;

  bool is_parallel_, is_post_norm_;
  BlockInput mixer_input_, mlp_input_;
  std::variant<AttentionBlock, DeltaNetBlock> mixer_;
  std::variant<MlpBlock, ExpertsBlock> mlp_;
  Residual after_mixer_, after_mlp_;
  std::optional<LayerInputBlock> layer_input_;
  std::optional<NgramBlock> ngrams_;
  float scale_;
};

}  // namespace chaski::decoder

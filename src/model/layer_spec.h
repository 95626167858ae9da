#pragma once

#include <cmath>
#include <optional>

#include "model/rope.h"
#include "ops/kinds.h"
#include "ops/positions.h"
#include "ops/state.h"

namespace chaski::model {

struct AttentionSpec {
  ops::Heads heads;
  int window = ops::kNoWindow;  ///< how many positions a token sees, its own included
  std::optional<float> scale;   ///< of the scores, if it is not 1 / √(head size)
  float softcap = 0;            ///< of the scores; 0 for none
  bool qk_norm = false;         ///< on each head of the queries and keys, before RoPE
  bool qkv_bias = false;
  bool output_bias = false;
  bool is_causal = true;  ///< otherwise a token sees its whole sequence, and nothing is cached

  Rope rope;        ///< has no dimensions in a layer without RoPE
  float alibi = 0;  ///< multiplies ALiBi's slopes; 0 for none
  ops::QueryScaling query_scaling;

  bool sinks = false;             ///< each head has a learned logit that joins its softmax
  bool value_norm = false;        ///< on each head of the values, with no weights
  bool values_from_keys = false;  ///< V is K's projection, before K's norm and RoPE
  /// It has only queries, and reads the cache of the last layer of its window that has a cache.
  bool borrows_kv = false;

  bool output_gate = false;  ///< the result is multiplied by the sigmoid of one more projection
  ops::IndexShape index;     ///< has no size unless attention is block-sparse

  /// Of the first matmul: Q, K, V and any gate.
  int input_width() const { return heads.qkv_width() + (output_gate ? heads.query_width() : 0); }
  /// The most positions that a token sees.
  int reach() const { return index.size > 0 ? (index.chosen_runs + 1) * index.run - 1 : window; }
  float score_scale() const {
    return scale.value_or(1 / std::sqrt(static_cast<float>(heads.size)));
  }
};

struct MlpSpec {
  int width;  ///< 0 in a layer that has experts and no shared one
  ops::Activation activation = ops::Activation::Silu;
  bool gated = true;  ///< activation(gate) × up, and otherwise activation(up)
  bool bias = false;
};

/// Routed experts. The MLP of their layer, if it has one, is the shared expert.
struct ExpertsSpec {
  ops::Routing routing;
  int width = 0;
  ops::Gating gating;
  bool bias = false;         ///< in the router and in each expert's projections
  bool choice_bias = false;  ///< see ops::RouterWeights
  bool shared_gate = false;  ///< the router also gates the shared expert
  /// As in Gemma 4: the router, the experts' input and output, and the MLP's output each have a
  /// norm, and each expert has a scale.
  bool own_norms = false;

  bool operator==(const ExpertsSpec&) const = default;
};

/// How a layer's two blocks meet the residual stream. Each reads a norm of it, and adds to it.
struct Wiring {
  bool output_norms = false;  ///< what a block adds is normalised first
  float output_scale = 1;     ///< or else multiplied by this
  bool parallel = false;      ///< both blocks start from the layer's input
  bool shared_norm = false;   ///< and from one norm of it

  /// A block's norm replaces the stream, as in BERT, whose norms follow the blocks before.
  bool post_norm = false;

  bool layer_scale = false;  ///< at its end, the layer multiplies the stream by a learned number

  bool has_two_input_norms() const { return parallel && !shared_norm; }
};

/// Embeddings of the n-grams that end in a token, which are added to the streams before a layer.
struct NgramSpec {
  int width;    ///< of all heads together
  int longest;  ///< n-grams are of every size from 2 to this
  int heads;    ///< over all sizes
  int rows;     ///< of a head, or a few more
  int taps;     ///< of the convolution that follows, which are `longest` positions apart
  int end_token;
};

struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  Wiring wiring;
  std::optional<ExpertsSpec> experts;
  std::optional<ops::DeltaNetShape> delta_net;  ///< takes the place of attention
  std::optional<NgramSpec> ngrams;
};

}  // namespace chaski::model

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "model/layer_spec.h"
#include "ops/kinds.h"

namespace chaski::model {

/// All that the forward pass knows of a model. Architectures differ by these fields alone.
struct ModelSpec {
  std::string architecture;
  int layers = 0;
  int hidden = 0;
  int feed_forward = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 0;
  int declared_context = 0;  ///< as the checkpoint states it
  float norm_epsilon = 1e-6F;
  Rope rope;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  FloatType declared_type = FloatType::F16;
  bool declares_type = true;  ///< false if the checkpoint names none

  ops::Activation activation = ops::Activation::Silu;
  bool layer_norm = false;  ///< norms subtract the mean and have a bias; otherwise RMSNorm
  bool embedding_norm = false;
  bool head_norms = false;      ///< on each head of the queries and keys, before RoPE
  bool branch_norms = false;    ///< on what attention and the MLP add to the residual
  bool parallel_block = false;  ///< attention and the MLP both start from the layer's input
  bool shared_norm = false;     ///< and from one norm of it
  float alibi = 0;              ///< multiplies ALiBi's slopes; 0 for none
  bool norm_head = false;       ///< the head's rows are scaled to length 1 as they load
  std::vector<int> windows;     ///< how many positions each layer sees; empty if all see all

  /// With several ranks, the heads and `feed_forward` are those of this one's share.
  int rank = 0;
  int ranks = 1;

  int query_width() const { return heads * head_size; }
  int kv_width() const { return kv_heads * head_size; }
  int qkv_width() const { return query_width() + 2 * kv_width(); }

  /// The rows of the embedding and of the head on each rank. The last ranks' end in padding.
  int own_tokens() const;
  int first_own_token() const { return rank * own_tokens(); }

  float embedding_scale = 1, logit_scale = 1, logit_softcap = 0;
  LayerSpec layer(int index) const;
  bool is_gated() const { return activation == ops::Activation::Silu; }
  int window_of(int layer) const { return windows.empty() ? ops::kNoWindow : windows[layer]; }
  int narrowest_window() const;

  /// Replaces RoPE.
  void use_alibi(float strength = 1);
  /// How a layer's attention depends on positions, when the model is loaded for `context` tokens.
  ops::Positions positions_of(int layer, int context) const;

  /// The context to use unless the user sets one.
  int default_context() const;

  /// The most that the user may set. With linear scaling, checkpoints disagree on whether the
  /// declared context is already scaled.
  int longest_context() const;
};

/// A size from a config, which must be positive and not absurd.
int read_size(const Fields& config, std::string_view key, std::optional<int> usual = {});

/// Refuses sizes that do not fit together. `source` names the config.
void check(const ModelSpec& spec, std::string_view source);

}  // namespace chaski::model

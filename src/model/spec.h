#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/numbers.h"
#include "model/layer_spec.h"
#include "model/pooling/spec.h"
#include "ops/kinds.h"

namespace chaski::model {

/// All that the forward pass knows of a model. Architectures differ by these fields alone.
struct ModelSpec {
  std::string architecture;
  int hidden = 0;
  int vocabulary = 0;
  int declared_context = 0;  ///< as the checkpoint states it
  std::vector<LayerSpec> layers;

  float norm_epsilon = 1e-6F;
  bool layer_norm = false;  ///< norms subtract the mean and have a bias; otherwise RMSNorm
  float embedding_scale = 1;
  bool embedding_norm = false;
  /// Set if a learned row for each position is added to the embedding: the row of position 0.
  std::optional<int> first_position_row;
  int token_types = 0;  ///< rows of another table that is added
  /// The width of the input that each layer gets from the token itself, as in Gemma 4; 0 for none.
  int layer_input_width = 0;
  /// With more than one residual stream, a block reads a gated mean of them and adds to each by a
  /// gate, as in Qwen4. The gates come from a matmul of low rank.
  int streams = 1;
  int stream_gate_rank = 0;
  int draft_layers = 0;  ///< that the checkpoint numbers after the others
  /// The layer of the checkpoint's own draft head (MTP), if that is to be run.
  std::optional<LayerSpec> draft_layer;
  bool tied_embeddings = false;
  bool norm_head = false;  ///< the head's rows are scaled to length 1 as they load
  float logit_scale = 1;
  float logit_softcap = 0;  ///< 0 for none
  std::optional<PoolingSpec> pooling;

  FloatType declared_type = FloatType::F16;
  bool declares_type = true;  ///< false if the checkpoint names none

  /// With several ranks, the layers' heads and widths are those of this one's share.
  int rank = 0;
  int ranks = 1;

  Task task() const { return pooling ? pooling->task : Task::Generate; }
  bool is_encoder() const { return !layers[0].attention.is_causal; }
  /// Whether a prompt must be in one step, with nothing from the prefix cache.
  bool needs_whole_prompts() const {
    return is_encoder() || (pooling && pooling->mode != PoolingSpec::Mode::Last);
  }

  int layer_count() const { return static_cast<int>(layers.size()); }
  /// The draft head's layer has the index after the last.
  const LayerSpec& layer(int index) const {
    return index == layer_count() ? draft_layer.value() : layers[index];
  }
  int layers_with_draft() const { return layer_count() + (draft_layer ? 1 : 0); }
  /// The draft head as a model of one layer.
  ModelSpec of_draft_head() const;
  int first_attention_layer() const;
  /// Of all streams side by side.
  int residual_width() const { return streams * hidden; }

  /// The rows of the embedding and of the head on each rank. The last ranks' end in padding.
  int own_tokens() const;
  int first_own_token() const { return rank * own_tokens(); }

  /// Those of the last layer that has any, or null.
  const ExpertsSpec* experts() const;
  /// How many layers have experts.
  int sparse_layers() const;

  /// The layer whose keys and values this one attends to.
  int kv_source_of(int layer) const;

  int narrowest_window() const;
  /// The RoPE of the layers that see farthest, whose scaling sets the context.
  const Rope& main_rope() const;
  /// How a layer's attention depends on positions, when the model is loaded for `context` tokens.
  ops::Positions positions_of(int layer, int context) const;

  /// The context to use unless the user sets one.
  int default_context() const;
  /// The most that the user may set. With linear scaling, checkpoints disagree on whether the
  /// declared context is already scaled.
  int longest_context() const;

  // These change every layer.
  void use_rope(const Rope& rope);
  /// Replaces RoPE.
  void use_alibi(float strength = 1);
  void use_biases(bool qkv, bool attention_output, bool mlp);
};

/// Far above any published model's sizes, and low enough that their sums stay within an int.
inline constexpr int kMaxSize = 1 << 24;

/// Refuses sizes that do not fit together. `source` names the config.
void check(const ModelSpec& spec, std::string_view source);

}  // namespace chaski::model

#pragma once

#include <string>
#include <string_view>

#include "base/numbers.h"
#include "model/rope.h"

namespace chaski::model {

inline constexpr int kMaxHeadSize = 1024;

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

  int query_width() const { return heads * head_size; }
  int kv_width() const { return kv_heads * head_size; }
  int qkv_width() const { return query_width() + 2 * kv_width(); }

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

#include <cmath>

#include "base/error.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

void imply_falcon(ModelSpec& spec) {
  spec.activation = ops::Activation::Gelu;
  spec.layer_norm = spec.parallel_block = true;
}

ModelSpec read_falcon(const Fields& config) {
  if (const auto activation = config.get<std::string>("activation", "gelu"); activation != "gelu") {
    fail("{}: the activation \"{:.40}\" is not supported", config.source(), activation);
  }
  // The 40B's design, which its first configs told only by `n_head_kv`.
  const bool is_new = config.get("new_decoder_architecture", config.has("n_head_kv"));
  ModelSpec spec;
  imply_falcon(spec);
  spec.layers = read_any_size(config, {"num_hidden_layers", "n_layer"});
  spec.hidden = read_any_size(config, {"n_embed", "hidden_size"});
  spec.feed_forward = read_size(config, "ffn_hidden_size", 4 * spec.hidden);
  spec.heads = read_any_size(config, {"num_attention_heads", "n_head"});
  spec.kv_heads = config.get("multi_query", true) ? 1 : spec.heads;
  if (is_new || !config.get("multi_query", true))
    spec.kv_heads = read_any_size(config, {"num_kv_heads", "n_head_kv"}, spec.heads);
  spec.head_size = read_size(config, "head_dim", spec.hidden / spec.heads);
  spec.vocabulary = read_size(config, "vocab_size");
  spec.declared_context = read_size(config, "max_position_embeddings", 2048);
  spec.norm_epsilon = static_cast<float>(config.get("layer_norm_epsilon", 1e-5));
  spec.tied_embeddings = config.get("tie_word_embeddings", true);
  spec.qkv_bias = spec.attention_output_bias = spec.mlp_bias = config.get("bias", false);
  spec.parallel_block = is_new || config.get("parallel_attn", true);
  spec.shared_norm =
      spec.parallel_block && (!is_new || config.get("num_ln_in_parallel_attn", 2) == 1);
  if (config.get("alibi", false)) {
    spec.use_alibi(1 / std::sqrt(static_cast<float>(spec.head_size)));
  } else {
    spec.rope = read_rope(config, spec.head_size, spec.declared_context);
  }
  return spec;
}

TensorNames falcon_names(const ModelSpec& spec) {
  TensorNames names = bloom_names(spec);
  if (spec.parallel_block && !spec.shared_norm) {
    names.attention_norm = "ln_attn";
    names.mlp_norm = "ln_mlp";
  }
  return names;
}

}  // namespace

Architecture falcon() {
  return {{"falcon", "RefinedWeb", "RefinedWebModel"},
          read_falcon,
          falcon_names,
          {.name = "falcon", .fused_qkv = true, .imply = imply_falcon}};
}

}  // namespace chaski::model

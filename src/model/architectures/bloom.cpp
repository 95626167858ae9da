#include "model/architectures/families.h"

namespace chaski::model {
namespace {

void imply_bloom(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    layer.mlp.activation = ops::Activation::TanhGelu;
    layer.mlp.gated = false;
  }
  spec.layer_norm = spec.embedding_norm = true;
  spec.use_alibi();
}

ModelSpec read_bloom(const Fields& config) {
  // With both, transformers leaves out the biases of two matmuls.
  if (config.get("pretraining_tp", 1) > 1) refuse_if_set(config, {"slow_but_exact"});
  ModelSpec spec;
  // Of two spellings, transformers takes the first here.
  const int layers = read_layer_count(config, {"num_hidden_layers", "n_layer"});
  spec.hidden = read_any_size(config, {"n_embed", "hidden_size"});
  const int heads = read_any_size(config, {"num_attention_heads", "n_head"});
  const int head_size = read_size(config, "head_dim", spec.hidden / heads);
  spec.layers.assign(layers, {{{heads, heads, head_size}}, {4 * spec.hidden}});
  spec.vocabulary = read_size(config, "vocab_size");
  spec.declared_context = read_size(config, "seq_length", 2048);
  spec.norm_epsilon = static_cast<float>(config.get("layer_norm_epsilon", 1e-5));
  spec.tied_embeddings = config.get("tie_word_embeddings", true);
  spec.use_biases(true, true, true);
  imply_bloom(spec);
  return spec;
}

}  // namespace

TensorNames bloom_names(const ModelSpec& /*spec*/) {
  return {.root = "transformer.",
          .embedding = "word_embeddings",
          .embedding_norm = "word_embeddings_layernorm",
          .layers = "h",
          .final_norm = "ln_f",
          .qkv = "self_attention.query_key_value",
          .attention_output = "self_attention.dense",
          .up = "mlp.dense_h_to_4h",
          .down = "mlp.dense_4h_to_h",
          .qkv_by_group = true};
}

Architecture bloom() {
  return {{"bloom"},
          read_bloom,
          bloom_names,
          {.name = "bloom", .fused_qkv = true, .imply = imply_bloom}};
}

}  // namespace chaski::model

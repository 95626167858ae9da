#include <cmath>

#include "base/error.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

void imply_falcon(ModelSpec& spec) {
  spec.layer_norm = true;
  for (LayerSpec& layer : spec.layers) {
    layer.mlp.activation = ops::Activation::Gelu;
    layer.mlp.gated = false;
    layer.wiring.parallel = true;
  }
}

ModelSpec read_falcon(const Fields& config) {
  if (const auto activation = config.get<std::string>("activation", "gelu"); activation != "gelu") {
    fail("{}: the activation \"{:.40}\" is not supported", config.source(), activation);
  }
  // The 40B's design, which its first configs told only by `n_head_kv`.
  const bool is_new = config.get("new_decoder_architecture", config.has("n_head_kv"));
  ModelSpec spec;
  const int layers = read_layer_count(config, {"num_hidden_layers", "n_layer"});
  spec.hidden = read_any_size(config, {"n_embed", "hidden_size"});
  const int width = read_size(config, "ffn_hidden_size", 4 * spec.hidden);
  ops::Heads heads{.queries = read_any_size(config, {"num_attention_heads", "n_head"}), .kv = 1};
  if (is_new || !config.get("multi_query", true))
    heads.kv = read_any_size(config, {"num_kv_heads", "n_head_kv"}, heads.queries);
  heads.size = read_size(config, "head_dim", spec.hidden / heads.queries);
  spec.layers.assign(layers, {{heads}, {width}});
  imply_falcon(spec);
  spec.vocabulary = read_size(config, "vocab_size");
  spec.declared_context = read_size(config, "max_position_embeddings", 2048);
  spec.norm_epsilon = static_cast<float>(config.get("layer_norm_epsilon", 1e-5));
  spec.tied_embeddings = config.get("tie_word_embeddings", true);
  const bool bias = config.get("bias", false);
  spec.use_biases(bias, bias, bias);
  const bool parallel = is_new || config.get("parallel_attn", true);
  const bool shared_norm = parallel && (!is_new || config.get("num_ln_in_parallel_attn", 2) == 1);
  for (LayerSpec& layer : spec.layers)
    layer.wiring = {.parallel = parallel, .shared_norm = shared_norm};
  if (config.get("alibi", false)) {
    spec.use_alibi(1 / std::sqrt(static_cast<float>(heads.size)));
  } else {
    spec.use_rope(read_rope(config, heads.size, spec.declared_context));
  }
  return spec;
}

TensorNames falcon_names(const ModelSpec& spec) {
  TensorNames names = bloom_names(spec);
  if (spec.layers[0].wiring.has_two_input_norms()) {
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

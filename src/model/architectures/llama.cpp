#include "base/error.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr GgufForm kGguf{.name = "llama", .rope_pairs = true};

ModelSpec read_llama(const Fields& config) {
  ModelSpec spec = read_llama_keys(config);
  spec.qkv_bias = spec.attention_output_bias = config.get("attention_bias", false);
  spec.mlp_bias = config.get("mlp_bias", false);
  return spec;
}

ModelSpec read_mistral(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = 131072});
  spec.windows = read_layer_windows(config, spec.layers, read_sliding_window(config), 0);
  return spec;
}

}  // namespace

ModelSpec read_llama_keys(const Fields& config, const UsualValues& usual) {
  if (const auto activation = config.get<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    fail("{}: \"hidden_act\" is \"{:.40}\", but chaski runs only silu", config.source(),
         activation);
  }
  ModelSpec spec;
  spec.layers = read_size(config, "num_hidden_layers");
  spec.hidden = read_size(config, "hidden_size");
  spec.feed_forward = read_size(config, "intermediate_size");
  spec.heads = read_size(config, "num_attention_heads");
  spec.kv_heads = read_size(config, "num_key_value_heads", spec.heads);
  spec.head_size =
      read_size(config, "head_dim", usual.head_size.value_or(spec.hidden / spec.heads));
  spec.vocabulary = read_size(config, "vocab_size");
  spec.declared_context =
      read_any_size(config, {"max_position_embeddings", "max_sequence_length", "model_max_length"},
                    usual.context);
  spec.norm_epsilon = static_cast<float>(config.get("rms_norm_eps", usual.norm_epsilon));
  spec.rope = read_rope(config, spec.head_size, spec.declared_context, usual.turned_share);
  spec.tied_embeddings = config.get("tie_word_embeddings", false);
  return spec;
}

TensorNames llama_names(const ModelSpec& /*spec*/) {
  return {};
}

Architecture llama() {
  return {{"llama"}, read_llama, llama_names, kGguf, {"<|eot_id|>", "<|eom_id|>"}};
}

Architecture mistral() {
  return {{"mistral", "ministral"}, read_mistral, llama_names, kGguf};
}

}  // namespace chaski::model

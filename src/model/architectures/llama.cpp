#include "base/error.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr GgufForm kGguf{.name = "llama", .rope_pairs = true};

ModelSpec read_llama(const Fields& config) {
  ModelSpec spec = read_llama_keys(config);
  read_llama_biases(config, spec);
  return spec;
}

ModelSpec read_mistral(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = 131072});
  read_windows(config, read_window_size(config), every_layer, spec);
  return spec;
}

ModelSpec read_mixtral(const Fields& config) {
  ModelSpec spec = read_llama_keys(
      config, {.kv_heads = 8, .context = 131072, .norm_epsilon = 1e-5, .rope = {.theta = 1e6}});
  read_common_window(config, spec);
  replace_mlps({read_routing(config, {8, 2})}, spec);
  return spec;
}

TensorNames mixtral_names(const ModelSpec& /*spec*/) {
  TensorNames names;
  const std::string experts = "block_sparse_moe.experts.{}.";
  names.expert_layouts.push_back(
      {"block_sparse_moe.gate", experts + "w1", experts + "w3", experts + "w2"});
  return names;
}

}  // namespace

ModelSpec read_llama_sizes(const Fields& config, const UsualValues& usual) {
  ModelSpec spec;
  const int layers = read_layer_count(config, {"num_hidden_layers"}, usual.layers);
  spec.hidden = read_size(config, "hidden_size", usual.hidden);
  const int width = read_size(config, "intermediate_size", usual.width);
  const int queries = read_size(config, "num_attention_heads", usual.heads);
  const int usual_kv =
      config.mentions("num_key_value_heads") ? queries : usual.kv_heads.value_or(queries);
  const ops::Heads heads{
      queries, read_size(config, "num_key_value_heads", usual_kv),
      read_size(config, "head_dim", usual.head_size.value_or(spec.hidden / queries))};
  spec.layers.assign(layers, {{heads}, {width}});
  spec.vocabulary = read_size(config, "vocab_size", usual.vocabulary);
  spec.declared_context =
      read_any_size(config, {"max_position_embeddings", "max_sequence_length", "model_max_length"},
                    usual.context);
  spec.norm_epsilon = static_cast<float>(config.get("rms_norm_eps", usual.norm_epsilon));
  spec.tied_embeddings = config.get("tie_word_embeddings", usual.tied_embeddings);
  return spec;
}

ModelSpec read_llama_keys(const Fields& config, const UsualValues& usual) {
  if (const auto activation = config.get<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    fail("{}: \"hidden_act\" is \"{:.40}\", but chaski runs only silu", config.source(),
         activation);
  }
  ModelSpec spec = read_llama_sizes(config, usual);
  spec.use_rope(
      read_rope(config, spec.layers[0].attention.heads.size, spec.declared_context, usual.rope));
  return spec;
}

void read_llama_biases(const Fields& config, ModelSpec& spec) {
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, config.get("mlp_bias", false));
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

Architecture mixtral() {
  return {.model_types = {"mixtral"},
          .read_config = read_mixtral,
          .names = mixtral_names,
          .gguf = {.name = "llama", .rope_pairs = true, .experts = ExpertsSpec()},
          .own_keys = {"num_experts num_local_experts"}};
}

}  // namespace chaski::model

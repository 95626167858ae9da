#include "model/architectures/families.h"

// Granite is a Llama with four multipliers.
namespace chaski::model {
namespace {

void set_multipliers(float embedding, float scores, float branches, float logit_divisor,
                     ModelSpec& spec) {
  spec.embedding_scale = embedding;
  spec.logit_scale = 1 / logit_divisor;
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scale = scores;
    layer.wiring.output_scale = branches;
  }
}

ModelSpec read_granite(const Fields& config) {
  ModelSpec spec = read_llama_keys(config);
  read_llama_biases(config, spec);
  set_multipliers(read_factor(config, "embedding_multiplier", 1),
                  read_factor(config, "attention_multiplier", 1),
                  read_factor(config, "residual_multiplier", 1),
                  read_factor(config, "logits_scaling", 1), spec);
  return spec;
}

ModelSpec read_granite_moe(const Fields& config) {
  ModelSpec spec = read_granite(config);
  replace_mlps({read_routing(config, {8, 2})}, spec);
  return spec;
}

TensorNames granite_moe_names(const ModelSpec& /*spec*/) {
  const std::string block = "block_sparse_moe.";
  TensorNames names{.expert_layouts = usual_expert_layouts(block, block + "router")};
  names.expert_layouts.push_back({.router = block + "router.layer",
                                  .down = block + "output_linear",
                                  .gate_up = block + "input_linear"});
  return names;
}

void read_granite_gguf(const Fields& own, ModelSpec& spec) {
  // llama.cpp takes 0 to mean no multiplier.
  const auto read = [&](std::string_view key, float usual) {
    return own.is_set(key) ? read_factor(own, key, usual) : usual;
  };
  set_multipliers(read("embedding_scale", 1),
                  read("attention.scale", spec.layers[0].attention.score_scale()),
                  read("residual_scale", 1), read("logit_scale", 1), spec);
  // For Granite, llama.cpp makes this key the switch for RoPE.
  if (!own.get("rope.scaling.finetuned", true)) refuse_key(own, "rope.scaling.finetuned");
}

GgufNumbers granite_numbers(const ModelSpec& spec) {
  return {{"embedding_scale", spec.embedding_scale},
          {"attention.scale", spec.layers[0].attention.score_scale()},
          {"residual_scale", spec.layers[0].wiring.output_scale},
          {"logit_scale", 1 / spec.logit_scale}};
}

}  // namespace

Architecture granite() {
  return {
      .model_types = {"granite"},
      .read_config = read_granite,
      .names = llama_names,
      .gguf = {.name = "granite",
               .rope_pairs = true,
               .own_keys = {"attention.scale embedding_scale logit_scale residual_scale"},
               .read_own_keys = read_granite_gguf,
               .own_numbers = granite_numbers},
      .own_keys = {"attention_multiplier embedding_multiplier logits_scaling residual_multiplier"}};
}

Architecture granite_moe() {
  Architecture sparse = granite();
  sparse.model_types = {"granitemoe"};
  sparse.read_config = read_granite_moe;
  sparse.names = granite_moe_names;
  sparse.gguf.name = "granitemoe";
  sparse.gguf.experts.emplace();
  sparse.own_keys = {
      "attention_multiplier embedding_multiplier logits_scaling num_local_experts "
      "residual_multiplier"};
  return sparse;
}

}  // namespace chaski::model

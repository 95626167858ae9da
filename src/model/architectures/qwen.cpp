#include <algorithm>

#include <fmt/format.h>

#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr int kDefaultContext = 32768;

void read_qwen_windows(const Fields& config, ModelSpec& spec) {
  if (!config.get("use_sliding_window", false)) return;
  const int first = config.get("max_window_layers", 28);
  read_windows(config, read_window_size(config), [&](int layer) { return layer >= first; }, spec);
}

ModelSpec read_qwen2(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = kDefaultContext});
  spec.use_biases(true, false, false);
  read_qwen_windows(config, spec);
  return spec;
}

void imply_qwen3(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = true;
}

ModelSpec read_qwen3(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.head_size = 128, .context = kDefaultContext});
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, false);
  read_qwen_windows(config, spec);
  imply_qwen3(spec);
  return spec;
}

ModelSpec read_qwen2_moe(const Fields& config) {
  ModelSpec spec =
      read_llama_keys(config, {.width = 5632, .kv_heads = 16, .context = kDefaultContext});
  spec.use_biases(config.get("qkv_bias", true), false, false);
  if (config.get("use_sliding_window", false)) {
    const int end = config.get("max_window_layers", 28);
    const auto slides = [end](int layer) { return layer % 2 == 0 && layer < end; };
    read_windows(config, read_window_size(config), slides, spec);
  }
  read_qwen_experts(config, {.experts = 60, .chosen = 4, .normalizes = false}, 1408,
                    read_size(config, "shared_expert_intermediate_size", 5632), spec);
  return spec;
}

ModelSpec read_qwen3_moe(const Fields& config) {
  ModelSpec spec =
      read_llama_keys(config, {.width = 6144, .kv_heads = 4, .context = kDefaultContext});
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, false);
  if (config.get("use_sliding_window", false)) {
    refuse_if_set(config, {"layer_types"});
    read_windows(config, read_window_size(config), every_layer, spec);
  }
  imply_qwen3(spec);
  read_qwen_experts(config, {.experts = 128, .chosen = 8, .normalizes = false}, 768, 0, spec);
  return spec;
}

}  // namespace

void read_qwen_experts(const Fields& config, ops::Routing usual, int usual_width, int shared_width,
                       ModelSpec& spec) {
  usual.normalizes = config.get("norm_topk_prob", usual.normalizes);
  const std::string own_keys =
      fmt::format("decoder_sparse_step mlp_only_layers moe_intermediate_size {}",
                  shared_width > 0 ? "shared_expert_intermediate_size" : "");
  const ExpertsSpec experts{.routing = read_routing(config, usual, {own_keys}),
                            .width = read_size(config, "moe_intermediate_size", usual_width),
                            .shared_gate = shared_width > 0};
  const int step = read_size(config, "decoder_sparse_step", 1);
  const auto dense = config.get<std::vector<int>>("mlp_only_layers", {});
  for (int layer = step - 1; layer < spec.layer_count(); layer += step) {
    if (std::ranges::count(dense, layer) > 0) continue;
    spec.layers[layer].experts = experts;
    spec.layers[layer].mlp.width = shared_width;
  }
}

Architecture qwen2() {
  return {{"qwen2"}, read_qwen2, llama_names, {.name = "qwen2"}};
}

Architecture qwen3() {
  return {{"qwen3"}, read_qwen3, llama_names, {.name = "qwen3", .imply = imply_qwen3}};
}

Architecture qwen2_moe() {
  return {.model_types = {"qwen2_moe"},
          .read_config = read_qwen2_moe,
          .names = llama_names,
          .gguf = {.name = "qwen2moe",
                   .experts = ExpertsSpec{.routing = {.normalizes = false}, .shared_gate = true},
                   .own_keys = {"expert_shared_feed_forward_length"}},
          .own_keys = {"num_experts num_local_experts"}};
}

Architecture qwen3_moe() {
  return {.model_types = {"qwen3_moe"},
          .read_config = read_qwen3_moe,
          .names = llama_names,
          .gguf = {.name = "qwen3moe", .imply = imply_qwen3, .experts = ExpertsSpec()},
          .own_keys = {"num_experts num_local_experts use_qk_norm"}};
}

}  // namespace chaski::model

#include "model/config/expert_keys.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "base/error.h"

namespace chaski::model {
namespace {

using Scores = ops::Routing::Scores;

constexpr KeyList kCommonExpertKeys{
    // These are read.
    "experts_per_token moe_layer_freq n_group n_routed_experts norm_topk_prob num_experts "
    "num_experts_per_tok num_local_experts routed_scaling_factor score_function scoring_func "
    "top_k_experts topk_group topk_method "
    // These matter only in training, or choose among transformers' kernels.
    "_experts_implementation experts_implementation output_router_logits router_aux_loss_coef "
    "router_jitter_noise router_z_loss_coef"};

bool is_about_experts(std::string_view key) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"expert", "moe", "rout", "scor", "topk",
                                              "shared_inter", "first_k_dense", "mlp_only",
                                              "sparse_step"},
      [&](std::string_view word) { return key.find(word) != std::string_view::npos; });
}

/// A count that has several names, which must agree.
int read_count(const Fields& config, std::initializer_list<std::string_view> keys, int usual) {
  const int count = read_any_size(config, keys, usual > 0 ? std::optional(usual) : std::nullopt);
  for (const std::string_view key : keys) {
    if (config.get(key, count) != count)
      fail("{}: \"{}\" disagrees with \"{}\"", config.source(), key,
           *std::ranges::find_if(keys, [&](std::string_view first) { return config.has(first); }));
  }
  return count;
}

template <typename T>
void expect_value(const Fields& config, std::string_view key, const T& value) {
  if (config.get(key, value) != value) refuse_key(config, key);
}

}  // namespace

ops::Routing read_routing(const Fields& config, ops::Routing usual, KeyList own_keys) {
  for (const std::string& key : config.keys()) {
    if (is_about_experts(key) && config.is_set(key) && !kCommonExpertKeys.contains(key) &&
        !own_keys.contains(key))
      refuse_key(config, key);
  }
  const bool is_sigmoid = usual.scores == Scores::Sigmoid;
  for (const char* key : {"scoring_func", "score_function"})
    expect_value<std::string>(config, key, is_sigmoid ? "sigmoid" : "softmax");
  expect_value<std::string>(config, "topk_method", is_sigmoid ? "noaux_tc" : "greedy");
  expect_value(config, "moe_layer_freq", 1);
  expect_value(config, "norm_topk_prob", usual.normalizes);
  if (!own_keys.contains("routed_scaling_factor"))
    expect_value(config, "routed_scaling_factor", 1.0);
  expect_value(config, "n_group", usual.groups);
  expect_value(config, "topk_group", usual.chosen_groups);
  usual.experts =
      read_count(config, {"num_experts", "num_local_experts", "n_routed_experts"}, usual.experts);
  usual.chosen = read_count(config, {"num_experts_per_tok", "top_k_experts", "experts_per_token"},
                            usual.chosen);
  return usual;
}

void replace_mlps(ExpertsSpec experts, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    experts.width = std::exchange(layer.mlp.width, 0);
    layer.experts = experts;
  }
}

void read_gguf_experts(const Fields& metadata, const std::string& key, const GgufForm& form,
                       ModelSpec& spec) {
  const bool has_experts = metadata.get(key + "expert_count", 0) > (form.experts ? 0 : 1);
  if (!form.experts && has_experts) refuse_key(metadata, key + "expert_count");
  if (!form.experts || (!has_experts && form.experts->own_norms)) return;

  ExpertsSpec experts = *form.experts;
  ops::Routing& routing = experts.routing;
  routing.experts = read_size(metadata, key + "expert_count");
  routing.chosen = read_size(metadata, key + "expert_used_count");
  const auto read_if_set = [&](const char* name, int usual) {
    return metadata.is_set(key + name) ? read_size(metadata, key + name) : usual;
  };
  // llama.cpp follows the keys of the router only where it has a sigmoid.
  const bool is_sigmoid = routing.scores == Scores::Sigmoid;
  if (is_sigmoid) {
    routing.normalizes = metadata.get(key + "expert_weights_norm", false);
    if (metadata.is_set(key + "expert_weights_scale"))
      routing.scale = read_factor(metadata, key + "expert_weights_scale", 1);
    routing.groups = read_if_set("expert_group_count", 1);
    routing.chosen_groups = read_if_set("expert_group_used_count", 1);
  }
  expect_value(metadata, key + "expert_weights_norm", routing.normalizes);
  const auto expect_if_set = [&](const char* name, double value) {
    if (metadata.is_set(key + name)) expect_value(metadata, key + name, value);
  };
  expect_if_set("expert_gating_func", is_sigmoid ? 2 : 1);
  if (!is_sigmoid) {
    expect_if_set("expert_weights_scale", 1);
    expect_if_set("expert_group_count", 1);
  }

  // The first files of Qwen's experts have only the shared expert's width.
  const int dense_width = spec.layers[0].mlp.width;
  experts.width =
      read_if_set("expert_feed_forward_length",
                  experts.shared_gate ? std::max(1, dense_width / routing.chosen) : dense_width);
  const std::int64_t shared_width =
      experts.shared_gate ? read_if_set("expert_shared_feed_forward_length", dense_width)
                          : std::int64_t{read_if_set("expert_shared_count", 0)} * experts.width;
  if (shared_width > kMaxSize) refuse_key(metadata, key + "expert_shared_count");
  for (int layer = read_if_set("leading_dense_block_count", 0); layer < spec.layer_count();
       ++layer) {
    spec.layers[layer].experts = experts;
    if (!experts.own_norms) spec.layers[layer].mlp.width = static_cast<int>(shared_width);
  }
}

}  // namespace chaski::model

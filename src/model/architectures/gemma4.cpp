#include <algorithm>
#include <charconv>
#include <span>

#include "base/error.h"
#include "model/architectures/families.h"

// Gemma 4 has larger heads in its full layers than in its window layers. Some sizes add layers that
// share a KV cache, an input for each layer, or experts beside the MLP.
namespace chaski::model {
namespace {

constexpr int kGemma4Period = 6;
constexpr double kGemma4Theta = 1e6, kGemma4WindowTheta = 1e4;
constexpr ExpertsSpec kGemma4Experts{.gating = {ops::Activation::TanhGelu}, .own_norms = true};

bool sees_everything(const LayerSpec& layer) {
  return layer.attention.window == ops::kNoWindow;
}

void imply_gemma4(ModelSpec& spec) {
  imply_gemma(spec);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scale = 1;
    layer.attention.qk_norm = layer.attention.value_norm = true;
    layer.wiring.layer_scale = true;
  }
}

void read_borrowing_layers(const Fields& config, std::string_view key, ModelSpec& spec) {
  const int count = config.get(key, 0);
  if (count < 0 || count >= spec.layer_count())
    fail("{}: \"{}\" should be less than the {} layers", config.source(), key, spec.layer_count());
  for (LayerSpec& layer : std::span(spec.layers).last(count)) layer.attention.borrows_kv = true;
}

/// transformers 5 writes the full layers' heads under `per_layer_config`, by the layers' indices.
void read_gemma4_heads(const Fields& config, ModelSpec& spec) {
  const bool has_no_values = config.get("attention_k_eq_v", false);
  const bool is_by_layer = config.mentions("per_layer_config");
  for (LayerSpec& layer : spec.layers) {
    if (!sees_everything(layer)) continue;
    layer.attention.values_from_keys = has_no_values && !layer.attention.borrows_kv;
    if (is_by_layer) continue;
    ops::Heads& heads = layer.attention.heads;
    heads.size = read_size(config, "global_head_dim", 512);
    if (has_no_values) heads.kv = read_size(config, "num_global_key_value_heads", heads.kv);
  }
  const std::optional<Fields> layers = config.child("per_layer_config");
  if (!layers) return;
  for (const std::string& key : layers->keys()) {
    int index = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), index).ptr;
    const std::optional<Fields> own = layers->child(key);
    if (end != key.data() + key.size() || index < 0 || index >= spec.layer_count() || !own)
      refuse_key(*layers, key);
    refuse_unknown_keys(*own, {"head_dim num_key_value_heads"});
    ops::Heads& heads = spec.layers[index].attention.heads;
    heads.size = read_size(*own, "head_dim", heads.size);
    heads.kv = read_size(*own, "num_key_value_heads", heads.kv);
  }
}

/// Its pairs are those of the whole head, but only the first `share` of them turn.
Rope proportional_rope(double theta, double share, int head_size, int context) {
  Rope rope{.theta = theta, .dimensions = head_size, .original_context = context};
  rope.divisors.assign(static_cast<int>(share * head_size / 2), 1);
  rope.divisors.resize(head_size / 2, Rope::kStillDivisor);
  return rope;
}

Rope read_gemma4_rope(const Fields& config, const LayerSpec& layer, int context) {
  const int size = layer.attention.heads.size;
  const bool is_full = sees_everything(layer);
  const std::optional<Fields> kinds = config.child("rope_parameters");
  if (!kinds && is_full) return proportional_rope(kGemma4Theta, 0.25, size, context);
  if (!kinds) return read_rope_of_layer_kind(config, {}, kGemma4WindowTheta, size, context);

  refuse_unknown_keys(*kinds, {"full_attention sliding_attention"});
  const char* kind = is_full ? "full_attention" : "sliding_attention";
  const std::optional<Fields> own = kinds->child(kind);
  if (!own) fail("{} lacks \"{}\"", kinds->source(), kind);
  const auto theta = own->require<double>("rope_theta");
  if (own->get<std::string>("rope_type", "") != "proportional")
    return read_rope_of_layer_kind(config, own, theta, size, context);
  refuse_unknown_keys(*own, {"factor partial_rotary_factor rope_theta rope_type"});
  const double share = own->get("partial_rotary_factor", 1.0);
  if (!(share >= 0 && share <= 1)) refuse_key(*own, "partial_rotary_factor");
  if (own->get("factor", 1.0) != 1) refuse_key(*own, "factor");
  // This checks the base and the head's size.
  const Rope plain = read_rope_of_layer_kind(config, {}, theta, size, context);
  return proportional_rope(plain.theta, share, size, context);
}

void read_gemma4_mlps(const Fields& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    if (layer.attention.borrows_kv && config.get("use_double_wide_mlp", false))
      layer.mlp.width *= 2;
  }
  if (!config.get("enable_moe_block", false)) return;
  ExpertsSpec experts = kGemma4Experts;
  experts.routing =
      read_routing(config, {}, {"enable_moe_block expert_intermediate_size moe_intermediate_size"});
  experts.width = read_any_size(config, {"moe_intermediate_size", "expert_intermediate_size"});
  for (LayerSpec& layer : spec.layers) layer.experts = experts;
}

ModelSpec read_gemma4(const Fields& config) {
  const bool is_unified = config.get<std::string>("model_type", "") == "gemma4_unified_text";
  // Only the tokens of images would see each other.
  if (config.get<std::string>("use_bidirectional_attention", "vision") != "vision")
    refuse_key(config, "use_bidirectional_attention");
  refuse_if_set(config, {"rope_scaling"});
  ModelSpec spec = read_gemma_keys(config, {.layers = 30,
                                            .vocabulary = 262144,
                                            .context = is_unified ? 262144 : 131072,
                                            .window = is_unified ? 1024 : 512,
                                            .period = kGemma4Period});
  spec.layers.back().attention.window = ops::kNoWindow;
  imply_gemma4(spec);
  read_borrowing_layers(config, "num_kv_shared_layers", spec);
  read_gemma4_heads(config, spec);
  for (LayerSpec& layer : spec.layers)
    layer.attention.rope = read_gemma4_rope(config, layer, spec.declared_context);
  read_gemma4_mlps(config, spec);
  spec.logit_softcap = read_cap(config, "final_logit_softcapping");
  if (is_unified) refuse_if_set(config, {"enable_moe_block hidden_size_per_layer_input"});
  if (!is_unified && (config.is_set("hidden_size_per_layer_input") ||
                      !config.mentions("hidden_size_per_layer_input")))
    spec.layer_input_width = read_size(config, "hidden_size_per_layer_input", 256);
  return spec;
}

TensorNames gemma4_names(const ModelSpec& /*spec*/) {
  TensorNames names{.attention_output_norm = "post_attention_layernorm",
                    .mlp_norm = "pre_feedforward_layernorm",
                    .mlp_output_norm = "post_feedforward_layernorm",
                    .expert_layouts = usual_expert_layouts("", "router.proj")};
  names.shared_gate_projection = names.gate;
  names.shared_up = names.up;
  names.shared_down = names.down;
  return names;
}

void read_gemma4_gguf(const Fields& own, ModelSpec& spec) {
  const int size = read_size(own, "attention.key_length_swa");
  for (const char* key : {"attention.value_length_swa", "rope.dimension_count_swa"}) {
    if (own.get(key, size) != size || size % 2 != 0) refuse_key(own, key);
  }
  const Rope sliding{.theta = read_factor(own, "rope.freq_base_swa", kGemma4WindowTheta),
                     .dimensions = size};
  for (LayerSpec& layer : spec.layers) {
    if (sees_everything(layer)) continue;
    layer.attention.heads.size = size;
    layer.attention.rope = sliding;
  }
  read_borrowing_layers(own, "attention.shared_kv_layers", spec);
  if (own.is_set("embedding_length_per_layer_input"))
    spec.layer_input_width = read_size(own, "embedding_length_per_layer_input");
  if (own.is_set("final_logit_softcapping"))
    spec.logit_softcap = read_factor(own, "final_logit_softcapping", 0);
}

GgufNumbers gemma4_numbers(const ModelSpec& spec) {
  const auto sliding = std::ranges::find_if_not(spec.layers, sees_everything);
  const AttentionSpec& window =
      (sliding != spec.layers.end() ? *sliding : spec.layers[0]).attention;
  const auto borrows = [](const LayerSpec& layer) { return layer.attention.borrows_kv; };
  return {
      {"attention.key_length_swa", window.heads.size},
      {"attention.value_length_swa", window.heads.size},
      {"rope.dimension_count_swa", window.rope.dimensions},
      {"rope.freq_base_swa", static_cast<float>(window.rope.theta)},
      {"attention.shared_kv_layers", static_cast<int>(std::ranges::count_if(spec.layers, borrows))},
      {"embedding_length_per_layer_input", spec.layer_input_width},
      {"final_logit_softcapping", spec.logit_softcap}};
}

}  // namespace

Architecture gemma4() {
  return {
      .model_types = {"gemma4", "gemma4_text", "gemma4_unified_text"},
      .read_config = read_gemma4,
      .names = gemma4_names,
      .gguf = {.name = "gemma4",
               .imply = imply_gemma4,
               .window_period = kGemma4Period,
               .lists_windows = true,
               .scales_only_full_layers = true,
               .may_omit_values = true,
               .experts = kGemma4Experts,
               .own_keys = {"attention.key_length_swa attention.shared_kv_layers "
                            "attention.value_length_swa embedding_length_per_layer_input "
                            "final_logit_softcapping rope.dimension_count_swa rope.freq_base_swa"},
               .read_own_keys = read_gemma4_gguf,
               .own_numbers = gemma4_numbers},
      .end_markers = {"<turn|>", "<|tool_response>"},
      .own_keys = {
          "final_logit_softcapping num_experts per_layer_config use_bidirectional_attention"}};
}

}  // namespace chaski::model

#include <algorithm>
#include <cmath>

#include "model/architectures/families.h"

// Gemma 2 and 3 scale their embeddings, gate with GELU, and norm each block's input and output.
namespace chaski::model {
namespace {

constexpr int kGemma2Period = 2, kGemma3Period = 6;
constexpr int kGemmaWindow = 4096;
constexpr double kGemma2ScoreCap = 50, kGemma2LogitCap = 30;
constexpr double kGemma3Theta = 1e6, kGemma3WindowTheta = 1e4;
constexpr int kLayersOfGemma2With27B = 46, kLayersOfGemma3With27B = 62;

void imply_gemma3(ModelSpec& spec) {
  imply_gemma(spec);
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = true;
}

void set_scores(float scalar, float softcap, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scale = 1 / std::sqrt(scalar);
    layer.attention.softcap = softcap;
  }
}

/// Gemma 3's context is the scaled one, and its window layers have a RoPE of their own.
void set_ropes(Rope full, const Rope& sliding, ModelSpec& spec) {
  if (full.scaling == Rope::Scaling::Linear && full.factor > 1)
    full.original_context = static_cast<int>(spec.declared_context / full.factor);
  for (LayerSpec& layer : spec.layers)
    layer.attention.rope = layer.attention.window == ops::kNoWindow ? full : sliding;
}

ModelSpec read_gemma2(const Fields& config) {
  ModelSpec spec = read_gemma_keys(config, {26, 256000, 8192, kGemmaWindow, kGemma2Period});
  imply_gemma(spec);
  set_scores(read_factor(config, "query_pre_attn_scalar", 256),
             read_cap(config, "attn_logit_softcapping", kGemma2ScoreCap), spec);
  spec.logit_softcap = read_cap(config, "final_logit_softcapping", kGemma2LogitCap);
  spec.use_rope(read_rope(config, spec.layers[0].attention.heads.size, spec.declared_context));
  return spec;
}

void read_gemma3_ropes(const Fields& config, ModelSpec& spec) {
  const std::optional<Fields> kinds = config.child("rope_parameters");
  if (kinds) refuse_unknown_keys(*kinds, {"full_attention sliding_attention"});
  std::optional<Fields> full = kinds ? kinds->child("full_attention") : std::nullopt;
  const std::optional<Fields> sliding = kinds ? kinds->child("sliding_attention") : std::nullopt;
  double theta = config.get("rope_theta", kGemma3Theta);
  if (config.is_set("rope_scaling")) {
    if (full) theta = full->get("rope_theta", theta);
    full = config.child("rope_scaling");
    // Here transformers ignores the older "type", and other engines follow it.
    full->require<std::string>("rope_type");
  }
  const int size = spec.layers[0].attention.heads.size, context = spec.declared_context;
  const double window_theta = config.get("rope_local_base_freq", kGemma3WindowTheta);
  set_ropes(read_rope_of_layer_kind(config, full, theta, size, context),
            read_rope_of_layer_kind(config, sliding, window_theta, size, context), spec);
}

ModelSpec read_gemma3(const Fields& config) {
  ModelSpec spec =
      read_gemma_keys(config, {26, 262208, 131072, kGemmaWindow,
                               read_size(config, "sliding_window_pattern", kGemma3Period)});
  imply_gemma3(spec);
  set_scores(read_factor(config, "query_pre_attn_scalar", 256), 0, spec);
  spec.logit_softcap = read_cap(config, "final_logit_softcapping");
  read_gemma3_ropes(config, spec);
  return spec;
}

TensorNames gemma_names(const ModelSpec& /*spec*/) {
  return {.attention_output_norm = "post_attention_layernorm",
          .mlp_norm = "pre_feedforward_layernorm",
          .mlp_output_norm = "post_feedforward_layernorm",
          .norms_add_one = true};
}

/// GGUF has no `query_pre_attn_scalar`. Only the 27B models' is not the head's size.
float gguf_scalar_of(const ModelSpec& spec, int layers_of_27b) {
  const ops::Heads& heads = spec.layers[0].attention.heads;
  const int width = std::max(1, spec.hidden / heads.queries);
  return static_cast<float>(spec.layer_count() == layers_of_27b ? width : heads.size);
}

void read_gemma2_gguf(const Fields& own, ModelSpec& spec) {
  set_scores(gguf_scalar_of(spec, kLayersOfGemma2With27B),
             read_cap(own, "attn_logit_softcapping", kGemma2ScoreCap), spec);
  spec.logit_softcap = read_cap(own, "final_logit_softcapping", kGemma2LogitCap);
}

GgufNumbers gemma2_numbers(const ModelSpec& spec) {
  const float score_cap = spec.layers[0].attention.softcap;
  if (score_cap == 0 || spec.logit_softcap == 0) return {};
  return {{"attn_logit_softcapping", score_cap}, {"final_logit_softcapping", spec.logit_softcap}};
}

void read_gemma3_gguf(const Fields& own, ModelSpec& spec) {
  set_scores(gguf_scalar_of(spec, kLayersOfGemma3With27B), 0, spec);
  if (own.is_set("final_logit_softcapping"))
    spec.logit_softcap = read_cap(own, "final_logit_softcapping");
  const Rope sliding{.theta = read_factor(own, "rope.freq_base_swa", kGemma3WindowTheta),
                     .dimensions = spec.main_rope().dimensions};
  set_ropes(spec.main_rope(), sliding, spec);
}

GgufNumbers gemma3_numbers(const ModelSpec& spec) {
  return {{"final_logit_softcapping", spec.logit_softcap},
          {"rope.freq_base_swa", static_cast<float>(spec.layers[0].attention.rope.theta)}};
}

}  // namespace

void imply_gemma(ModelSpec& spec) {
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden));
  for (LayerSpec& layer : spec.layers) {
    layer.mlp.activation = ops::Activation::TanhGelu;
    layer.wiring.output_norms = true;
  }
}

float read_cap(const Fields& config, std::string_view key, double usual) {
  const bool is_off = !config.has(key) && (config.mentions(key) || usual == 0);
  return is_off ? 0 : read_factor(config, key, usual);
}

ModelSpec read_gemma_keys(const Fields& config, const UsualGemma& usual) {
  const auto activation = config.get<std::string>("hidden_activation", "gelu_pytorch_tanh");
  if (activation != "gelu_pytorch_tanh" && activation != "gelu_new")
    refuse_key(config, "hidden_activation");
  // The published wrappers leave out the keys that have these values.
  ModelSpec spec = read_llama_sizes(config, {.layers = usual.layers,
                                             .hidden = 2304,
                                             .width = 9216,
                                             .heads = 8,
                                             .kv_heads = 4,
                                             .head_size = 256,
                                             .vocabulary = usual.vocabulary,
                                             .context = usual.context,
                                             .tied_embeddings = true});
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, false);
  const auto slides = [period = usual.period](int layer) { return (layer + 1) % period != 0; };
  read_windows(config, read_window_size(config, usual.window), slides, spec);
  return spec;
}

Architecture gemma2() {
  return {.model_types = {"gemma2"},
          .read_config = read_gemma2,
          .names = gemma_names,
          .gguf = {.name = "gemma2",
                   .imply = imply_gemma,
                   .window_period = kGemma2Period,
                   .usual_window = kGemmaWindow,
                   .own_keys = {"attn_logit_softcapping final_logit_softcapping"},
                   .read_own_keys = read_gemma2_gguf,
                   .own_numbers = gemma2_numbers},
          .end_markers = {"<end_of_turn>"},
          .own_keys = {"attn_logit_softcapping final_logit_softcapping query_pre_attn_scalar"}};
}

Architecture gemma3() {
  return {.model_types = {"gemma3", "gemma3_text"},
          .read_config = read_gemma3,
          .names = gemma_names,
          .gguf = {.name = "gemma3",
                   .imply = imply_gemma3,
                   .window_period = kGemma3Period,
                   .own_keys = {"final_logit_softcapping rope.freq_base_swa"},
                   .read_own_keys = read_gemma3_gguf,
                   .own_numbers = gemma3_numbers},
          .end_markers = {"<end_of_turn>"},
          .own_keys = {"final_logit_softcapping query_pre_attn_scalar"}};
}

}  // namespace chaski::model

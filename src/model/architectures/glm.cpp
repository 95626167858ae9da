#include "base/error.h"
#include "base/strings.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr double kTurnedShare = 0.5;
constexpr GgufForm kChatGlmGguf{
    .name = "chatglm", .rope_pairs = true, .fused_qkv = true, .fused_gate = true};

std::vector<std::string_view> end_markers() {
  return {"<|user|>", "<|observation|>"};
}

/// ChatGLM2-6B-32K divides positions by `rope_ratio`. Later models multiply the base by it.
void apply_rope_ratio(const Fields& config, ModelSpec& spec) {
  const double ratio = config.get("rope_ratio", 1.0);
  if (!(ratio >= 1 && ratio < 1e9))
    fail("{}: \"rope_ratio\" should be at least 1", config.source());
  const bool is_second = to_lower(config.get<std::string>("_name_or_path", "")).find("chatglm2") !=
                             std::string::npos ||
                         (ratio == 16 && spec.declared_context == 32768);
  if (!is_second) {
    spec.rope.theta *= ratio;
  } else if (ratio != 1) {
    spec.rope.scaling = Rope::Scaling::Linear;
    spec.rope.factor = ratio;
    spec.rope.original_context = std::max(1, static_cast<int>(spec.declared_context / ratio));
  }
}

ModelSpec read_chatglm(const Fields& config) {
  if (!config.get("post_layer_norm", true))
    fail("{}: \"post_layer_norm\" should be true", config.source());
  ModelSpec spec;
  spec.layers = read_size(config, "num_layers");
  spec.hidden = read_size(config, "hidden_size");
  spec.feed_forward = read_size(config, "ffn_hidden_size");
  spec.heads = read_size(config, "num_attention_heads");
  spec.kv_heads = config.get("multi_query_attention", false)
                      ? read_size(config, "multi_query_group_num", 1)
                      : spec.heads;
  spec.head_size = read_size(config, "kv_channels", spec.hidden / spec.heads);
  spec.vocabulary = read_any_size(config, {"padded_vocab_size", "vocab_size"});
  spec.declared_context = read_size(config, "seq_length", 2048);
  spec.norm_epsilon = static_cast<float>(config.get("layernorm_epsilon", 1e-5));
  spec.layer_norm = !config.get("rmsnorm", true);
  spec.attention_output_bias = spec.mlp_bias = config.get("add_bias_linear", false);
  spec.qkv_bias = spec.mlp_bias || config.get("add_qkv_bias", false);
  spec.rope = read_rope(config, spec.head_size, spec.declared_context, kTurnedShare);
  apply_rope_ratio(config, spec);
  return spec;
}

TensorNames chatglm_names(const ModelSpec& /*spec*/) {
  return {.root = "transformer.",
          .embedding = "embedding.word_embeddings",
          .layers = "encoder.layers",
          .final_norm = "encoder.final_layernorm",
          .head = "transformer.output_layer",
          .qkv = "self_attention.query_key_value",
          .attention_output = "self_attention.dense",
          .gate_up = "mlp.dense_h_to_4h",
          .down = "mlp.dense_4h_to_h",
          .rope_pairs = true};
}

ModelSpec read_glm(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.head_size = 128,
                                            .context = 131072,
                                            .norm_epsilon = 1.5625e-7,
                                            .turned_share = kTurnedShare});
  spec.qkv_bias = config.get("attention_bias", true);
  return spec;
}

TensorNames glm_names(const ModelSpec& /*spec*/) {
  return {.gate_up = "mlp.gate_up_proj", .rope_pairs = true};
}

void imply_glm4(ModelSpec& spec) {
  spec.branch_norms = true;
}

ModelSpec read_glm4(const Fields& config) {
  ModelSpec spec = read_glm(config);
  imply_glm4(spec);
  return spec;
}

}  // namespace

Architecture chatglm() {
  return {{"chatglm"}, read_chatglm, chatglm_names, kChatGlmGguf, end_markers()};
}

Architecture glm() {
  return {{"glm"}, read_glm, glm_names, kChatGlmGguf, end_markers()};
}

Architecture glm4() {
  return {{"glm4"},
          read_glm4,
          glm_names,
          {.name = "glm4", .rope_pairs = true, .fused_gate = true, .imply = imply_glm4},
          end_markers()};
}

}  // namespace chaski::model

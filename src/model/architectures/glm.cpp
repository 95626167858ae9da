#include <algorithm>

#include "base/error.h"
#include "model/architectures/families.h"
#include "model/architectures/own_code.h"

namespace chaski::model {
namespace {

constexpr double kTurnedShare = 0.5;
constexpr GgufForm kChatGlmGguf{
    .name = "chatglm", .rope_pairs = true, .fused_qkv = true, .fused_gate = true};

std::vector<std::string_view> end_markers() {
  return {"<|user|>", "<|observation|>"};
}

/// ChatGLM2-6B-32K divides positions by `rope_ratio`. Later models multiply the base by it.
std::optional<bool> ratio_divides_positions(const checkpoint::Checkpoint& checkpoint,
                                            double ratio) {
  const std::string code = text_beside(checkpoint, "modeling_chatglm.py");
  if (holds(code, "/ self.rope_ratio")) return true;
  if (holds(code, "* self.rope_ratio")) return false;

  const std::string repositories = maker_repositories(checkpoint.fields(), "thudm") +
                                   maker_repositories(checkpoint.fields(), "zai-org");
  if (holds(repositories, "/chatglm2")) return true;
  if (holds(repositories, "/chatglm3") || holds(repositories, "/glm-4")) return false;

  // ChatGLM2's tokenizer has no tokens for roles.
  const std::string tokenizer = text_beside(checkpoint, "tokenizer_config.json");
  if (holds(tokenizer, "\"<|user|>\"") || holds(tokenizer, "ChatGLM4Tokenizer")) return false;
  // The later models were published with these ratios, which are far too large for positions.
  if (ratio == 50 || ratio == 500 || ratio == 10000) return false;
  return std::nullopt;
}

void apply_rope_ratio(const checkpoint::Checkpoint& checkpoint, ModelSpec& spec) {
  const Fields config = checkpoint.fields();
  const double ratio = config.get("rope_ratio", 1.0);
  if (ratio == 1) return;
  if (!(ratio >= 1 && ratio < 1e9))
    fail("{}: \"rope_ratio\" should be at least 1", config.source());
  std::optional<bool> divides = config.find<bool>("rope_ratio_divides_positions");
  if (!divides) divides = ratio_divides_positions(checkpoint, ratio);
  if (!divides) {
    fail(
        "{}: nothing tells what \"rope_ratio\" means here; add --hf-overrides "
        "'{{\"rope_ratio_divides_positions\": true}}' for ChatGLM2-32k, or false for ChatGLM3 and "
        "GLM-4",
        config.source());
  }
  Rope rope = spec.main_rope();
  if (!*divides) {
    rope.theta *= ratio;
  } else {
    rope.scaling = Rope::Scaling::Linear;
    rope.factor = ratio;
    rope.original_context = std::max(1, static_cast<int>(spec.declared_context / ratio));
  }
  spec.use_rope(rope);
}

ModelSpec read_chatglm(const Fields& config) {
  if (!config.get("post_layer_norm", true))
    fail("{}: \"post_layer_norm\" should be true", config.source());
  ModelSpec spec;
  const int layers = read_layer_count(config, {"num_layers"});
  spec.hidden = read_size(config, "hidden_size");
  const int width = read_size(config, "ffn_hidden_size");
  const int queries = read_size(config, "num_attention_heads");
  const ops::Heads heads{queries,
                         config.get("multi_query_attention", false)
                             ? read_size(config, "multi_query_group_num", 1)
                             : queries,
                         read_size(config, "kv_channels", spec.hidden / queries)};
  spec.layers.assign(layers, {{heads}, {width}});
  spec.vocabulary = read_any_size(config, {"padded_vocab_size", "vocab_size"});
  spec.declared_context = read_size(config, "seq_length", 2048);
  spec.norm_epsilon = static_cast<float>(config.get("layernorm_epsilon", 1e-5));
  spec.layer_norm = !config.get("rmsnorm", true);
  const bool bias = config.get("add_bias_linear", false);
  spec.use_biases(bias || config.get("add_qkv_bias", false), bias, bias);
  spec.use_rope(
      read_rope(config, heads.size, spec.declared_context, {.turned_share = kTurnedShare}));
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
                                            .rope = {.turned_share = kTurnedShare}});
  spec.use_biases(config.get("attention_bias", true), false, false);
  return spec;
}

TensorNames glm_names(const ModelSpec& /*spec*/) {
  return {.gate_up = "mlp.gate_up_proj", .rope_pairs = true};
}

void imply_glm4(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.wiring.output_norms = true;
}

ModelSpec read_glm4(const Fields& config) {
  ModelSpec spec = read_glm(config);
  imply_glm4(spec);
  return spec;
}

constexpr ExpertsSpec kGlmExperts{.routing = {128, 8, ops::Routing::Scores::Sigmoid},
                                  .choice_bias = true};

ModelSpec read_glm4_moe(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.width = 10944,
                                            .kv_heads = 8,
                                            .context = 131072,
                                            .norm_epsilon = 1e-5,
                                            .rope = {.turned_share = kTurnedShare}});
  spec.use_biases(config.get("attention_bias", false), false, false);
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = config.get("use_qk_norm", false);
  spec.draft_layers =
      std::clamp(config.get("num_nextn_predict_layers", config.get("num_mtp_layers", 1)), 0,
                 spec.layer_count());

  ExpertsSpec experts = kGlmExperts;
  experts.routing.normalizes = config.get("norm_topk_prob", true);
  experts.routing.scale = read_factor(config, "routed_scaling_factor", 1);
  experts.routing.groups = read_size(config, "n_group", 1);
  experts.routing.chosen_groups = read_size(config, "topk_group", 1);
  experts.routing = read_routing(
      config, experts.routing,
      {"first_k_dense_replace moe_intermediate_size n_shared_experts routed_scaling_factor"});
  experts.width = read_size(config, "moe_intermediate_size", 1408);
  const int shared = config.get("n_shared_experts", 1);
  if (shared < 0 || shared > kMaxSize / experts.width) refuse_key(config, "n_shared_experts");
  for (int layer = std::max(0, config.get("first_k_dense_replace", 1)); layer < spec.layer_count();
       ++layer) {
    spec.layers[layer].experts = experts;
    spec.layers[layer].mlp.width = shared * experts.width;
  }
  return spec;
}

TensorNames glm4_moe_names(const ModelSpec& /*spec*/) {
  return {.shared_gate_projection = "mlp.shared_experts.gate_proj",
          .shared_up = "mlp.shared_experts.up_proj",
          .shared_down = "mlp.shared_experts.down_proj"};
}

GgufNumbers glm4_moe_numbers(const ModelSpec& spec) {
  const ExpertsSpec* experts = spec.experts();
  if (experts == nullptr) return {};
  return {{"leading_dense_block_count", spec.layer_count() - spec.sparse_layers()},
          {"expert_shared_count", spec.layers.back().mlp.width / experts->width}};
}

}  // namespace

Architecture chatglm() {
  return {{"chatglm"}, read_chatglm, chatglm_names, kChatGlmGguf, end_markers(), apply_rope_ratio};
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

Architecture glm4_moe() {
  return {
      .model_types = {"glm4_moe"},
      .read_config = read_glm4_moe,
      .names = glm4_moe_names,
      .gguf = {.name = "glm4moe",
               .experts = kGlmExperts,
               .has_optional_qk_norm = true,
               .mlp_norm = "post_attention_norm",
               .own_keys = {"expert_shared_count leading_dense_block_count nextn_predict_layers"},
               .own_numbers = glm4_moe_numbers},
      .end_markers = end_markers(),
      .own_keys = {"n_routed_experts num_local_experts use_qk_norm"}};
}

}  // namespace chaski::model

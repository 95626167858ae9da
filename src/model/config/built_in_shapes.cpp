#include "model/config/built_in_shapes.h"

#include <array>

#include <nlohmann/json.hpp>

#include "base/nearest.h"
#include "model/architectures/families.h"

namespace chaski::model {
namespace {

using enum FloatType;

struct Shape {
  std::string_view name;
  int layers, hidden, feed_forward, heads, kv_heads, vocabulary, context;
  double theta;
  FloatType type = F16;
  Rope::Scaling scaling = Rope::Scaling::None;
  int factor = 1;
  bool tied = false;
};

constexpr int kLlama3OriginalContext = 8192;

constexpr auto kShapes = std::to_array<Shape>({
    {"llama-7b", 32, 4096, 11008, 32, 32, 32000, 2048, 1e4},
    {"llama-13b", 40, 5120, 13824, 40, 40, 32000, 2048, 1e4},
    {"llama-30b", 60, 6656, 17920, 52, 52, 32000, 2048, 1e4},
    {"llama-65b", 80, 8192, 22016, 64, 64, 32000, 2048, 1e4},
    {"llama2-7b", 32, 4096, 11008, 32, 32, 32000, 4096, 1e4},
    {"llama2-13b", 40, 5120, 13824, 40, 40, 32000, 4096, 1e4},
    {"llama2-70b", 80, 8192, 28672, 64, 8, 32000, 4096, 1e4},
    {"llama3-8b", 32, 4096, 14336, 32, 8, 128256, 8192, 5e5, BF16},
    {"llama3-70b", 80, 8192, 28672, 64, 8, 128256, 8192, 5e5, BF16},
    {"llama3.1-8b", 32, 4096, 14336, 32, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3, 8},
    {"llama3.1-70b", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3, 8},
    {"llama3.1-405b", 126, 16384, 53248, 128, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3,
     8},
    {"llama3.2-1b", 16, 2048, 8192, 32, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3, 32,
     true},
    {"llama3.2-3b", 28, 3072, 8192, 24, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3, 32,
     true},
    {"llama3.3-70b", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, BF16, Rope::Scaling::Llama3, 8},
    {"codellama-7b", 32, 4096, 11008, 32, 32, 32016, 16384, 1e6, BF16},
    {"codellama-13b", 40, 5120, 13824, 40, 40, 32016, 16384, 1e6, BF16},
    {"codellama-34b", 48, 8192, 22016, 64, 8, 32000, 16384, 1e6, BF16},
    {"chinese-llama-2-7b", 32, 4096, 11008, 32, 32, 55296, 4096, 1e4},
    {"chinese-llama-2-13b", 40, 5120, 13824, 40, 40, 55296, 4096, 1e4},
    {"chinese-llama-2-7b-16k", 32, 4096, 11008, 32, 32, 55296, 16384, 1e4, F16,
     Rope::Scaling::Linear, 4},
    {"chinese-llama-2-13b-16k", 40, 5120, 13824, 40, 40, 55296, 16384, 1e4, F16,
     Rope::Scaling::Linear, 4},
    {"yi-6b", 32, 4096, 11008, 32, 4, 64000, 4096, 5e6, BF16},
    {"yi-34b", 60, 7168, 20480, 56, 8, 64000, 4096, 5e6, BF16},
    {"qwen1.5-0.5b", 24, 1024, 2816, 16, 16, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1,
     true},
    {"qwen1.5-1.8b", 24, 2048, 5504, 16, 16, 151936, 32768, 1e6, BF16},
    {"qwen1.5-4b", 40, 2560, 6912, 20, 20, 151936, 32768, 5e6, BF16},
    {"qwen1.5-7b", 32, 4096, 11008, 32, 32, 151936, 32768, 1e6, BF16},
    {"qwen1.5-14b", 40, 5120, 13696, 40, 40, 152064, 32768, 1e6, BF16},
    {"qwen2-0.5b", 24, 896, 4864, 14, 2, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1, true},
    {"qwen2-1.5b", 28, 1536, 8960, 12, 2, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1, true},
    {"qwen2-7b", 28, 3584, 18944, 28, 4, 152064, 32768, 1e6, BF16},
    {"qwen2-72b", 80, 8192, 29568, 64, 8, 152064, 32768, 1e6, BF16},
    {"qwen2.5-0.5b", 24, 896, 4864, 14, 2, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1, true},
    {"qwen2.5-1.5b", 28, 1536, 8960, 12, 2, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1, true},
    {"qwen2.5-3b", 36, 2048, 11008, 16, 2, 151936, 32768, 1e6, BF16, Rope::Scaling::None, 1, true},
    {"qwen2.5-7b", 28, 3584, 18944, 28, 4, 152064, 32768, 1e6, BF16},
    {"qwen2.5-14b", 48, 5120, 13824, 40, 8, 152064, 32768, 1e6, BF16},
    {"qwen2.5-32b", 64, 5120, 27648, 40, 8, 152064, 32768, 1e6, BF16},
    {"qwen2.5-72b", 80, 8192, 29568, 64, 8, 152064, 32768, 1e6, BF16},
    {"baichuan-7b", 32, 4096, 11008, 32, 32, 64000, 4096, 1e4},
    {"falcon2-11b", 60, 4096, 16384, 32, 8, 65024, 8192, 500042, BF16},
});

/// Other models, by the keys of their configs that are not their family's defaults.
constexpr auto kConfigs = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gemma3-1b", R"({"model_type": "gemma3_text", "hidden_size": 1152, "intermediate_size": 6912,
      "num_attention_heads": 4, "num_key_value_heads": 1, "sliding_window": 512,
      "max_position_embeddings": 32768, "vocab_size": 262144})"},
    {"gemma3-4b", R"({"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
      "num_hidden_layers": 34, "sliding_window": 1024,
      "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
    {"gemma3-12b", R"({"model_type": "gemma3_text", "hidden_size": 3840, "intermediate_size": 15360,
      "num_hidden_layers": 48, "num_attention_heads": 16, "num_key_value_heads": 8,
      "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
    {"gemma3-27b", R"({"model_type": "gemma3_text", "hidden_size": 5376, "intermediate_size": 21504,
      "num_hidden_layers": 62, "num_attention_heads": 32, "num_key_value_heads": 16,
      "head_dim": 128, "query_pre_attn_scalar": 168, "sliding_window": 1024,
      "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
    {"smollm3-3b", R"({"model_type": "smollm3", "hidden_size": 2048, "intermediate_size": 11008,
      "num_hidden_layers": 36, "num_attention_heads": 16, "vocab_size": 128256,
      "max_position_embeddings": 65536, "rope_theta": 5e6})"},
    {"qwen3-0.6b", R"({"model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024,
        "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000,
        "tie_word_embeddings": true})"},
    {"qwen3-1.7b", R"({"model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 2048,
        "intermediate_size": 6144, "num_attention_heads": 16, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000,
        "tie_word_embeddings": true})"},
    {"qwen3-4b", R"({"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 2560,
        "intermediate_size": 9728, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000,
        "tie_word_embeddings": true})"},
    {"qwen3-8b", R"({"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096,
        "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    {"qwen3-14b", R"({"model_type": "qwen3", "num_hidden_layers": 40, "hidden_size": 5120,
        "intermediate_size": 17408, "num_attention_heads": 40, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    {"qwen3-32b", R"({"model_type": "qwen3", "num_hidden_layers": 64, "hidden_size": 5120,
        "intermediate_size": 25600, "num_attention_heads": 64, "num_key_value_heads": 8,
        "vocab_size": 151936, "max_position_embeddings": 40960, "rope_theta": 1000000})"},
    {"qwen1.5-moe-a2.7b", R"({"model_type": "qwen2_moe", "num_hidden_layers": 24,
        "hidden_size": 2048, "num_attention_heads": 16, "vocab_size": 151936,
        "max_position_embeddings": 8192, "rope_theta": 1000000})"},
    {"qwen2-57b-a14b", R"({"model_type": "qwen2_moe", "num_hidden_layers": 28,
        "hidden_size": 3584, "num_attention_heads": 28, "num_key_value_heads": 4,
        "vocab_size": 151936, "num_experts": 64, "num_experts_per_tok": 8,
        "moe_intermediate_size": 2560, "shared_expert_intermediate_size": 20480,
        "rope_theta": 1000000})"},
    {"qwen3-30b-a3b", R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048,
        "num_attention_heads": 32, "vocab_size": 151936, "max_position_embeddings": 40960,
        "head_dim": 128, "moe_intermediate_size": 768, "norm_topk_prob": true,
        "rope_theta": 1000000})"},
    {"qwen3-235b-a22b", R"({"model_type": "qwen3_moe", "num_hidden_layers": 94,
        "hidden_size": 4096, "num_attention_heads": 64, "vocab_size": 151936,
        "max_position_embeddings": 40960, "head_dim": 128, "moe_intermediate_size": 1536,
        "norm_topk_prob": true, "rope_theta": 1000000})"},
    {"qwen3-next-80b-a3b", R"({"model_type": "qwen3_next", "max_position_embeddings": 262144,
        "rope_theta": 10000000})"},
    {"qwen3.5-0.8b", R"({"model_type": "qwen3_5_text", "num_hidden_layers": 24, "hidden_size": 1024,
        "intermediate_size": 3584, "num_attention_heads": 8, "num_key_value_heads": 2,
        "linear_num_value_heads": 16, "max_position_embeddings": 262144, "rope_theta": 10000000,
        "tie_word_embeddings": true, "mtp_num_hidden_layers": 1})"},
    {"qwen3.5-27b", R"({"model_type": "qwen3_5_text", "num_hidden_layers": 64, "hidden_size": 5120,
        "intermediate_size": 17408, "num_attention_heads": 24, "linear_num_value_heads": 48,
        "max_position_embeddings": 262144, "rope_theta": 10000000, "mtp_num_hidden_layers": 1})"},
    {"qwen3.5-35b-a3b", R"({"model_type": "qwen3_5_moe_text", "max_position_embeddings": 262144,
        "rope_theta": 10000000, "mtp_num_hidden_layers": 1})"},
    {"mixtral-8x7b", R"({"model_type": "mixtral", "num_hidden_layers": 32, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "vocab_size": 32000,
        "max_position_embeddings": 32768})"},
    {"mixtral-8x22b", R"({"model_type": "mixtral", "num_hidden_layers": 56, "hidden_size": 6144,
        "intermediate_size": 16384, "num_attention_heads": 48, "vocab_size": 32768,
        "max_position_embeddings": 65536})"},
    {"gpt-oss-20b", R"({"model_type": "gpt_oss", "num_hidden_layers": 24,
        "num_local_experts": 32})"},
    {"gpt-oss-120b", R"({"model_type": "gpt_oss"})"},
    {"granite3.1-1b-a400m", R"({"model_type": "granitemoe", "num_hidden_layers": 24,
        "hidden_size": 1024, "intermediate_size": 512, "num_attention_heads": 16,
        "num_key_value_heads": 8, "vocab_size": 49155, "max_position_embeddings": 131072,
        "num_local_experts": 32, "num_experts_per_tok": 8, "tie_word_embeddings": true,
        "rope_theta": 1500000})"},
    {"granite3.1-3b-a800m", R"({"model_type": "granitemoe", "num_hidden_layers": 32,
        "hidden_size": 1536, "intermediate_size": 512, "num_attention_heads": 24,
        "num_key_value_heads": 8, "vocab_size": 49155, "max_position_embeddings": 131072,
        "num_local_experts": 40, "num_experts_per_tok": 8, "tie_word_embeddings": true,
        "rope_theta": 10000000})"},
    {"glm4.5-air", R"({"model_type": "glm4_moe", "num_hidden_layers": 46, "hidden_size": 4096,
        "num_attention_heads": 96, "vocab_size": 151552, "head_dim": 128,
        "moe_intermediate_size": 1408, "attention_bias": true, "rope_theta": 1000000})"},
    {"glm4.5", R"({"model_type": "glm4_moe", "num_hidden_layers": 92, "hidden_size": 5120,
        "intermediate_size": 12288, "num_attention_heads": 96, "vocab_size": 151552,
        "head_dim": 128, "moe_intermediate_size": 1536, "attention_bias": true,
        "rope_theta": 1000000, "n_routed_experts": 160, "first_k_dense_replace": 3,
        "use_qk_norm": true})"},
    {"gemma4-e2b", R"({"model_type": "gemma4_text", "num_hidden_layers": 35, "hidden_size": 1536,
        "intermediate_size": 6144, "num_key_value_heads": 1, "num_kv_shared_layers": 20,
        "use_double_wide_mlp": true, "sliding_window_pattern": 5})"},
    {"gemma4-26b-a4b", R"({"model_type": "gemma4_text", "hidden_size": 2816,
        "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8,
        "max_position_embeddings": 262144, "num_global_key_value_heads": 2,
        "enable_moe_block": true, "num_experts": 128, "top_k_experts": 8,
        "moe_intermediate_size": 704, "sliding_window": 1024, "attention_k_eq_v": true,
        "hidden_size_per_layer_input": 0})"},
    {"gemma4-31b", R"({"model_type": "gemma4_text", "num_hidden_layers": 60, "hidden_size": 5376,
        "intermediate_size": 21504, "num_attention_heads": 32, "num_key_value_heads": 16,
        "max_position_embeddings": 262144, "num_global_key_value_heads": 4,
        "sliding_window": 1024, "attention_k_eq_v": true, "hidden_size_per_layer_input": 0})"},
});

ModelSpec spec_of(std::string_view name, std::string_view config) {
  Json keys = parse_json(config, name);
  // Gemma 4's configs list the kind of every layer.
  if (const int period = keys.value("sliding_window_pattern", 0); period > 0) {
    for (int layer = 1; layer <= keys.value("num_hidden_layers", 0); ++layer)
      keys["layer_types"].push_back(layer % period == 0 ? "full_attention" : "sliding_attention");
  }
  ModelSpec spec =
      read_spec({.config_path = name, .config = std::make_shared<const Json>(std::move(keys))});
  spec.declared_type = FloatType::BF16;
  spec.declares_type = true;
  return spec;
}

ModelSpec in_family(std::string_view name, ModelSpec spec) {
  if (name.starts_with("baichuan")) spec.architecture = "baichuan";
  if (name.starts_with("qwen")) {
    spec.architecture = "qwen2";
    spec.use_biases(true, false, false);
  }
  if (name.starts_with("falcon")) {
    spec.architecture = "falcon";
    falcon().gguf.imply(spec);
    for (LayerSpec& layer : spec.layers) layer.wiring.shared_norm = true;
  }
  return spec;
}

ModelSpec spec_of(const Shape& shape) {
  const int head_size = shape.hidden / shape.heads;
  const Rope rope{.theta = shape.theta,
                  .dimensions = head_size,
                  .scaling = shape.scaling,
                  .factor = 1.0 * shape.factor,
                  .original_context = shape.scaling == Rope::Scaling::Llama3
                                          ? kLlama3OriginalContext
                                          : shape.context / shape.factor};
  const LayerSpec layer{{.heads = {shape.heads, shape.kv_heads, head_size}, .rope = rope},
                        {shape.feed_forward}};
  return {.architecture = "llama",
          .hidden = shape.hidden,
          .vocabulary = shape.vocabulary,
          .declared_context = shape.context,
          .layers = std::vector(shape.layers, layer),
          .norm_epsilon = 1e-5F,
          .tied_embeddings = shape.tied,
          .declared_type = shape.type};
}

}  // namespace

std::optional<ModelSpec> built_in_shape(std::string_view name) {
  for (const Shape& shape : kShapes) {
    if (plain_name(shape.name) == plain_name(name)) return in_family(shape.name, spec_of(shape));
  }
  for (const auto& [own, config] : kConfigs) {
    if (plain_name(own) == plain_name(name)) return spec_of(own, config);
  }
  return std::nullopt;
}

std::vector<std::string_view> built_in_shape_names() {
  std::vector<std::string_view> names;
  names.reserve(kShapes.size() + kConfigs.size());
  for (const Shape& shape : kShapes) names.push_back(shape.name);
  for (const auto& [name, config] : kConfigs) names.push_back(name);
  return names;
}

}  // namespace chaski::model

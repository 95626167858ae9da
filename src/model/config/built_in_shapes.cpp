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
    {"baichuan-7b", 32, 4096, 11008, 32, 32, 64000, 4096, 1e4},
    {"falcon2-11b", 60, 4096, 16384, 32, 8, 65024, 8192, 500042, BF16},
});

/// Models whose layers differ, by the keys of their configs that are not their family's defaults.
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
});

ModelSpec spec_of(std::string_view name, std::string_view config) {
  ModelSpec spec = read_spec(
      {.config_path = name, .config = std::make_shared<const Json>(parse_json(config, name))});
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

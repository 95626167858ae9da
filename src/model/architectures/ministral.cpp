#include <cmath>

#include "base/error.h"
#include "model/architectures/families.h"

// Ministral 3 is a Mistral with YaRN, whose queries grow with their position.
namespace chaski::model {
namespace {

constexpr std::string_view kBetaKey = "llama_4_scaling_beta";

void scale_queries(const Fields& holder, std::string_view key, int period, ModelSpec& spec) {
  if (!holder.is_set(key)) return;
  const ops::QueryScaling scaling{read_factor(holder, key, 0), period};
  for (LayerSpec& layer : spec.layers) layer.attention.query_scaling = scaling;
}

ModelSpec read_ministral3(const Fields& config) {
  const std::optional<Fields> scaling = scaling_keys_of(config);
  if (!scaling || !scaling->has(kBetaKey))
    fail("{}: \"rope_parameters\" or \"rope_scaling\" should have \"{}\"", config.source(),
         kBetaKey);
  ModelSpec spec = read_llama_keys(config, {.kv_heads = 8,
                                            .head_size = 128,
                                            .context = 262144,
                                            .norm_epsilon = 1e-5,
                                            .rope = {.own_keys = {kBetaKey}}});
  const Rope& rope = spec.main_rope();
  const int period = rope.scaling == Rope::Scaling::Yarn
                         ? rope.original_context
                         : read_size(*scaling, "original_max_position_embeddings");
  scale_queries(*scaling, kBetaKey, period, spec);
  read_common_window(config, spec);
  return spec;
}

void read_ministral3_gguf(const Fields& own, ModelSpec& spec) {
  Rope rope = spec.main_rope();
  // The key is transformers' `mscale_all_dim`, and llama.cpp takes `mscale` to be 1.
  if (rope.scaling == Rope::Scaling::Yarn && own.is_set("rope.scaling.yarn_log_multiplier")) {
    rope.amplitude /=
        yarn_amplitude(rope.factor, read_factor(own, "rope.scaling.yarn_log_multiplier", 0));
  }
  spec.use_rope(rope);
  scale_queries(own, "attention.temperature_scale", rope.original_context, spec);
}

GgufNumbers ministral3_numbers(const ModelSpec& spec) {
  GgufNumbers numbers = {
      {"attention.temperature_scale", spec.layers[0].attention.query_scaling.beta}};
  const Rope& rope = spec.main_rope();
  const double divisor = yarn_amplitude(rope.factor) / rope.amplitude;
  if (rope.scaling == Rope::Scaling::Yarn && divisor > 1 && rope.factor > 1)
    numbers.emplace_back("rope.scaling.yarn_log_multiplier",
                         static_cast<float>(10 * (divisor - 1) / std::log(rope.factor)));
  return numbers;
}

}  // namespace

Architecture ministral3() {
  return {.model_types = {"ministral3"},
          .read_config = read_ministral3,
          .names = llama_names,
          .gguf = {.name = "mistral3",
                   .rope_pairs = true,
                   .own_keys = {"attention.temperature_scale rope.scaling.yarn_log_multiplier"},
                   .read_own_keys = read_ministral3_gguf,
                   .own_numbers = ministral3_numbers}};
}

}  // namespace chaski::model

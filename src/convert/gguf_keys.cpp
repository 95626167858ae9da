#include "convert/gguf_keys.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "base/log.h"

namespace chaski::convert {
namespace {

using model::ModelSpec;
using model::Rope;

bool needs_divisors(const Rope& rope) {
  return rope.scaling == Rope::Scaling::Llama3 || rope.scaling == Rope::Scaling::Dynamic;
}

void check_expressible(const ModelSpec& spec, const model::GgufForm& form) {
  const auto unsaid = [](const ModelSpec& of) {
    const auto& [attention, mlp, wiring] = of.layers[0];
    return std::tuple(mlp.activation, mlp.gated, of.layer_norm, of.embedding_norm,
                      attention.qk_norm, wiring.output_norms, wiring.parallel, attention.alibi);
  };
  ModelSpec implied{.layers = std::vector<model::LayerSpec>(spec.layers.size())};
  form.imply(implied);
  if (unsaid(implied) != unsaid(spec)) {
    fail(
        "GGUF cannot hold this model: its norms, block or ALiBi are not those that llama.cpp "
        "assumes for {}",
        form.name);
  }
  const Rope& rope = spec.main_rope();
  const bool is_usual_yarn = rope.truncate && rope.beta_fast == 32 && rope.beta_slow == 1 &&
                             std::abs(rope.amplitude - 1 - 0.1 * std::log(rope.factor)) < 1e-6;
  if ((needs_divisors(rope) && form.name != "llama") ||
      (rope.scaling == Rope::Scaling::Yarn && !is_usual_yarn)) {
    fail("GGUF cannot hold this model's settings for {}", rope.description());
  }
}

/// llama.cpp runs these architectures without a window, which is right only up to its size.
int standard_context_of(const ModelSpec& spec) {
  return std::min(spec.narrowest_window(), spec.default_context());
}

void add_window_keys(const ModelSpec& spec, const model::GgufForm& form,
                     checkpoint::GgufMetadata& metadata) {
  const int window = spec.narrowest_window();
  if (window >= spec.longest_context()) return;
  const std::string key = fmt::format("{}.attention.sliding_window", form.name);
  metadata.emplace_back(key, window);
  std::vector<int> slides(spec.layers.size());
  for (int layer = 0; layer < spec.layer_count(); ++layer)
    slides[layer] = spec.layers[layer].attention.window == ops::kNoWindow ? 0 : 1;
  if (std::ranges::count(slides, 0) > 0) metadata.emplace_back(key + "_pattern", slides);
  if (window >= spec.default_context()) return;
  metadata.emplace_back("chaski.context_length", spec.default_context());
  log_note("llama.cpp has no sliding window for {}, so it will see a context of {} tokens",
           form.name, window);
}

}  // namespace

void add_shape_keys(const ModelSpec& spec, const model::GgufForm& form,
                    checkpoint::GgufMetadata& metadata) {
  check_expressible(spec, form);
  const auto add = [&](std::string_view key, checkpoint::GgufValue value) {
    metadata.emplace_back(fmt::format("{}.{}", form.name, key), std::move(value));
  };
  const auto& [attention, mlp, wiring] = spec.layers[0];
  add("vocab_size", spec.vocabulary);
  add("context_length", standard_context_of(spec));
  add("embedding_length", spec.hidden);
  add("block_count", spec.layer_count());
  add("feed_forward_length", mlp.width);
  add("attention.head_count", attention.heads.queries);
  add("attention.head_count_kv", attention.heads.kv);
  add("attention.key_length", attention.heads.size);
  add("attention.value_length", attention.heads.size);
  add(spec.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      spec.norm_epsilon);
  add_window_keys(spec, form, metadata);
  if (form.name == "baichuan") metadata.emplace_back("chaski.norm_head", spec.norm_head);
  if (attention.alibi != 0) return;

  const Rope& rope = spec.main_rope();
  add("rope.dimension_count", rope.dimensions);
  add("rope.freq_base", static_cast<float>(rope.theta));
  if (rope.scaling == Rope::Scaling::None || needs_divisors(rope)) return;
  add("rope.scaling.type", std::string(rope.scaling == Rope::Scaling::Yarn ? "yarn" : "linear"));
  add("rope.scaling.factor", static_cast<float>(rope.factor));
  add("rope.scaling.original_context_length", rope.original_context);
}

std::vector<float> rope_divisors_of(const model::Model& model) {
  const Rope& rope = model.spec.main_rope();
  if (!needs_divisors(rope)) return rope.divisors;
  return Rope{.theta = rope.theta, .dimensions = rope.dimensions, .divisors = rope.frequencies()}
      .frequencies();
}

}  // namespace chaski::convert

#include "convert/gguf_keys.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "model/config/gguf_form.h"

namespace chaski::convert {
namespace {

using model::ModelSpec;
using model::Rope;

bool needs_divisors(const Rope& rope) {
  return rope.scaling == Rope::Scaling::Llama3 || rope.scaling == Rope::Scaling::Dynamic;
}

/// llama.cpp has no keys for YaRN's other settings, or ignores them.
void check_rope(const Rope& rope, const model::GgufForm& form) {
  const bool is_usual_yarn =
      rope.truncate != (form.name == "gpt-oss") && rope.beta_fast == 32 && rope.beta_slow == 1;
  if ((needs_divisors(rope) && form.name != "llama") ||
      (rope.scaling == Rope::Scaling::LongRope && form.name != "phi3") ||
      (rope.scaling == Rope::Scaling::Yarn && !is_usual_yarn)) {
    fail("GGUF cannot hold this model's settings for {}", rope.description());
  }
}

bool are_close(double one, double other) {
  return std::abs(one - other) <= 1e-6 * std::abs(one);
}

bool have_same_rope(const Rope& ours, const Rope& read) {
  if (!are_close(ours.amplitude, read.amplitude) || ours.dimensions != read.dimensions)
    return false;
  // Divisors are written as tensors.
  return needs_divisors(ours) || !ours.divisors.empty() ||
         std::ranges::equal(ours.frequencies(), read.frequencies(), are_close);
}

/// What a layer that is read back from GGUF would have otherwise, or nothing.
std::string_view difference_of(const model::LayerSpec& ours, const model::LayerSpec& read,
                               int context) {
  const model::AttentionSpec &one = ours.attention, &other = read.attention;
  const auto blocks = [](const model::LayerSpec& layer) {
    const model::AttentionSpec& attention = layer.attention;
    return std::tuple(attention.heads, attention.qk_norm, attention.alibi, layer.mlp.width,
                      layer.mlp.activation, layer.mlp.gated, layer.wiring.output_norms,
                      layer.wiring.parallel, attention.borrows_kv);
  };
  std::optional<ops::DeltaNetShape> net = ours.delta_net;
  if (net && read.delta_net) net->cycles_key_heads = read.delta_net->cycles_key_heads;
  if (net != read.delta_net) return "delta nets and their places";
  if (ours.experts != read.experts) return "experts and routers";
  if (blocks(ours) != blocks(read)) return "norms, block or ALiBi";
  if (std::min(one.window, context) != std::min(other.window, context)) return "sliding windows";
  if (!have_same_rope(one.rope, other.rope)) return "settings for RoPE";
  const bool scales_alike = are_close(one.score_scale(), other.score_scale()) &&
                            one.softcap == other.softcap &&
                            one.query_scaling == other.query_scaling &&
                            ours.wiring.output_scale == read.wiring.output_scale;
  return scales_alike ? "" : "scales or caps";
}

/// There a full layer reads the last cache, and a window layer the one before it.
bool borrows_as_in_llama_cpp(const ModelSpec& spec, int layer) {
  const model::AttentionSpec& attention = spec.layers[layer].attention;
  const auto has_cache = [](const model::LayerSpec& own) { return !own.attention.borrows_kv; };
  const auto last = std::ranges::count_if(spec.layers, has_cache) - 1;
  return !attention.borrows_kv ||
         spec.kv_source_of(layer) == (attention.window == ops::kNoWindow ? last : last - 1);
}

/// Reads the keys back, and refuses a model that they do not give.
void check_expressible(const ModelSpec& spec, const model::GgufForm& form,
                       const checkpoint::GgufMetadata& metadata) {
  Json json;
  for (const auto& entry : metadata)
    std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  ModelSpec read = read_gguf_keys(json, "the GGUF file", form);
  for (int layer = 0; form.has_optional_qk_norm && layer < spec.layer_count(); ++layer)
    read.layers[layer].attention.qk_norm = spec.layers[layer].attention.qk_norm;
  const auto refuse = [&](std::string_view difference) {
    fail("GGUF cannot hold this model: its {} are not those that llama.cpp assumes for {}",
         difference, form.name);
  };
  if (spec.layer_norm != read.layer_norm || spec.embedding_norm != read.embedding_norm)
    refuse("norms");
  if (spec.embedding_scale != read.embedding_scale || spec.logit_softcap != read.logit_softcap ||
      !are_close(spec.logit_scale, read.logit_scale))
    refuse("scales or caps");
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::string_view difference =
        difference_of(spec.layers[layer], read.layers[layer], spec.longest_context());
    if (!difference.empty()) refuse(difference);
    if (!borrows_as_in_llama_cpp(spec, layer)) refuse("shared KV caches");
  }
}

/// llama.cpp runs most architectures without their window, which is right only up to its size.
int standard_context_of(const ModelSpec& spec, const model::GgufForm& form) {
  if (form.window_period > 0) return spec.default_context();
  return std::min(spec.narrowest_window(), spec.default_context());
}

void add_window_keys(const ModelSpec& spec, const model::GgufForm& form,
                     checkpoint::GgufMetadata& metadata) {
  const int window = spec.narrowest_window();
  if (window == ops::kNoWindow || (form.window_period == 0 && window >= spec.longest_context()))
    return;
  const std::string key = fmt::format("{}.attention.sliding_window", form.name);
  metadata.emplace_back(key, window);
  if (form.window_period > 0 && !form.lists_windows) {
    // For these architectures llama.cpp takes a period, and no list.
    const auto is_full = [](const auto& layer) { return layer.attention.window == ops::kNoWindow; };
    const auto period = std::ranges::find_if(spec.layers, is_full) - spec.layers.begin() + 1;
    metadata.emplace_back(key + "_pattern", static_cast<int>(period));
    return;
  }
  std::vector<int> slides(spec.layers.size());
  for (int layer = 0; layer < spec.layer_count(); ++layer)
    slides[layer] = spec.layers[layer].attention.window == ops::kNoWindow ? 0 : 1;
  if (std::ranges::count(slides, 0) > 0) metadata.emplace_back(key + "_pattern", slides);
  if (window >= spec.default_context() || form.lists_windows) return;
  metadata.emplace_back("chaski.context_length", spec.default_context());
  log_note("llama.cpp has no sliding window for {}, so it will see a context of {} tokens",
           form.name, window);
}

void add_rope_keys(const Rope& rope, const auto& add) {
  add("rope.dimension_count", rope.dimensions);
  add("rope.freq_base", static_cast<float>(rope.theta));
  if (rope.scaling == Rope::Scaling::None || needs_divisors(rope)) return;
  add("rope.scaling.original_context_length", rope.original_context);
  if (rope.scaling == Rope::Scaling::LongRope)
    return add("rope.scaling.attn_factor", static_cast<float>(rope.amplitude));
  add("rope.scaling.type", std::string(name_of(rope.scaling)));
  add("rope.scaling.factor", static_cast<float>(rope.factor));
}

/// One size if all layers have the same, or else a list.
checkpoint::GgufValue size_of_layers(const ModelSpec& spec, const auto& size_of) {
  std::vector<int> sizes(spec.layers.size());
  std::ranges::transform(spec.layers, sizes.begin(), size_of);
  if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) return sizes[0];
  return sizes;
}

/// Beside routed experts, only Gemma 4 keeps the width of an MLP under the usual key.
checkpoint::GgufValue mlp_widths_of(const ModelSpec& spec) {
  const model::ExpertsSpec* experts = spec.experts();
  if (experts == nullptr || experts->own_norms)
    return size_of_layers(spec, [](const auto& layer) { return layer.mlp.width; });
  return spec.layers[0].mlp.width > 0 ? spec.layers[0].mlp.width : experts->width;
}

void add_expert_keys(const ModelSpec& spec, const auto& add) {
  const model::ExpertsSpec* experts = spec.experts();
  if (experts == nullptr) return;
  const ops::Routing& routing = experts->routing;
  add("expert_count", routing.experts);
  add("expert_used_count", routing.chosen);
  add("expert_feed_forward_length", experts->width);
  if (experts->shared_gate) add("expert_shared_feed_forward_length", spec.layers.back().mlp.width);
  if (routing.scores != ops::Routing::Scores::Sigmoid) return;
  add("expert_gating_func", 2);
  add("expert_weights_norm", routing.normalizes);
  add("expert_weights_scale", routing.scale);
  add("expert_group_count", routing.groups);
  add("expert_group_used_count", routing.chosen_groups);
}

}  // namespace

void add_shape_keys(const ModelSpec& spec, const model::GgufForm& form,
                    checkpoint::GgufMetadata& metadata) {
  check_rope(spec.main_rope(), form);
  const auto add = [&](std::string_view key, checkpoint::GgufValue value) {
    metadata.emplace_back(fmt::format("{}.{}", form.name, key), std::move(value));
  };
  const model::AttentionSpec& attention = spec.layers.back().attention;
  add("vocab_size", spec.vocabulary);
  add("context_length", standard_context_of(spec, form));
  add("embedding_length", spec.hidden);
  add("block_count", spec.layers_with_draft());
  add("feed_forward_length", mlp_widths_of(spec));
  add_expert_keys(spec, add);
  add("attention.head_count", attention.heads.queries);
  add("attention.head_count_kv",
      size_of_layers(spec, [](const auto& layer) { return layer.attention.heads.kv; }));
  add("attention.key_length", attention.heads.size);
  add("attention.value_length", attention.heads.size);
  add(spec.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      spec.norm_epsilon);
  add_window_keys(spec, form, metadata);
  if (form.name == "baichuan") metadata.emplace_back("chaski.norm_head", spec.norm_head);
  for (const auto& entry : form.own_numbers(spec))
    std::visit([&](const auto& number) { add(entry.first, number); }, entry.second);
  if (attention.alibi == 0) add_rope_keys(spec.main_rope(), add);
  check_expressible(spec, form, metadata);
}

std::map<std::string_view, std::vector<float>> rope_tensors_of(const Rope& rope) {
  if (rope.scaling == Rope::Scaling::LongRope)
    return {{model::kShortDivisorsName, rope.divisors},
            {model::kLongDivisorsName, rope.long_divisors}};
  const Rope ratio{
      .theta = rope.theta, .dimensions = rope.dimensions, .divisors = rope.frequencies()};
  return {{model::kRopeDivisorsName, needs_divisors(rope) ? ratio.frequencies() : rope.divisors}};
}

}  // namespace chaski::convert

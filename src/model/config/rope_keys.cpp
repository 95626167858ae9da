#include "model/config/rope_keys.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace chaski::model {
namespace {

using Scaling = Rope::Scaling;

constexpr std::string_view kShareKey = "partial_rotary_factor";
constexpr std::string_view kOriginalContextKey = "original_max_position_embeddings";

// transformers does not read attn_factor, extrapolation_factor, finetuned or the context here.
constexpr KeyList kScalingKeys{
    "attention_factor attn_factor beta_fast beta_slow extrapolation_factor factor finetuned "
    "high_freq_factor long_factor low_freq_factor max_position_embeddings mscale mscale_all_dim "
    "original_max_position_embeddings partial_rotary_factor rope_theta rope_type short_factor "
    "truncate type"};

Scaling scaling_named(const std::string& name, const Fields& fields) {
  if (name == "none") return Scaling::None;
  using enum Rope::Scaling;
  for (const Scaling scaling : {None, Linear, Dynamic, Llama3, Yarn, LongRope}) {
    if (name == name_of(scaling)) return scaling;
  }
  fail(
      "{}: the RoPE scaling \"{:.40}\" is not supported; chaski has linear, dynamic, llama3, yarn "
      "and longrope",
      fields.source(), name);
}

void read_yarn(const Fields& fields, Rope& rope) {
  if (fields.is_set("beta_fast")) rope.beta_fast = fields.require<double>("beta_fast");
  if (fields.is_set("beta_slow")) rope.beta_slow = fields.require<double>("beta_slow");
  rope.truncate = fields.get("truncate", !fields.mentions("truncate"));
  const double weight = fields.get("mscale", 0.0);
  const double common_weight = fields.get("mscale_all_dim", 0.0);
  const double usual =
      weight != 0 && common_weight != 0
          ? yarn_amplitude(rope.factor, weight) / yarn_amplitude(rope.factor, common_weight)
          : yarn_amplitude(rope.factor);
  rope.amplitude = fields.get("attention_factor", usual);
}

void read_llama3(const Fields& fields, Rope& rope) {
  rope.low_frequency_factor = fields.require<double>("low_freq_factor");
  rope.high_frequency_factor = fields.require<double>("high_freq_factor");
  if (rope.high_frequency_factor < rope.low_frequency_factor)
    fail("{}: \"high_freq_factor\" should be at least \"low_freq_factor\"", fields.source());
}

void read_longrope(const Fields& fields, double context, Rope& rope) {
  rope.factor = fields.get("factor", context / rope.original_context);
  const double usual =
      rope.factor <= 1 ? 1 : std::sqrt(1 + std::log(rope.factor) / std::log(rope.original_context));
  rope.amplitude = fields.get("attention_factor", usual);
  for (const auto& [key, divisors] :
       {std::pair("short_factor", &rope.divisors), {"long_factor", &rope.long_divisors}}) {
    const auto given = fields.require<std::vector<double>>(key);
    divisors->assign(given.begin(), given.end());
    check_divisors(rope, *divisors, fmt::format("{}: \"{}\"", fields.source(), key));
  }
}

void read_scaling(const Fields& config, const Fields& scaling, const UsualRope& usual, Rope& rope) {
  refuse_unknown_keys(scaling, {fmt::format("{} {}", kScalingKeys.names, usual.own_keys.names)});
  if (scaling.has("factor") && !scaling.has("rope_type")) scaling.require<std::string>("type");
  const std::string name = scaling.get("rope_type", scaling.get<std::string>("type", "default"));
  rope.scaling = usual.has_old_longrope_names && (name == "su" || name == "yarn")
                     ? Scaling::LongRope
                     : scaling_named(name, scaling);
  if (rope.scaling == Scaling::None) return;
  const double context = rope.original_context;
  if (rope.scaling != Scaling::Linear && rope.scaling != Scaling::Dynamic) {
    const int inner = scaling.get(kOriginalContextKey, rope.original_context);
    rope.original_context = config.get(kOriginalContextKey, usual.original_context.value_or(inner));
  }
  if (rope.scaling == Scaling::LongRope) return read_longrope(scaling, context, rope);
  const bool implies_factor =
      rope.scaling == Scaling::Yarn && scaling.mentions("factor") && !scaling.has("factor");
  rope.factor =
      implies_factor ? context / rope.original_context : scaling.require<double>("factor");
  if (rope.scaling == Scaling::Llama3) read_llama3(scaling, rope);
  if (rope.scaling == Scaling::Yarn) read_yarn(scaling, rope);
}

/// A key that may stand beside the scaling's keys, or else in the config itself.
double read_either(const Fields& config, const Fields& inner, std::string_view key, double usual) {
  const double value = inner.get(key, config.get(key, usual));
  // transformers drops all of `rope_parameters` when there is a `rope_scaling`.
  const std::optional<Fields> dropped = config.child("rope_parameters");
  if (dropped && !inner.has(key) && dropped->get(key, value) != value) {
    fail(
        "{}: \"rope_scaling\" hides the \"{}\" of \"rope_parameters\"; move its keys into "
        "\"rope_parameters\"",
        config.source(), key);
  }
  return value;
}

Rope checked(const Rope& rope, int head_size, const Fields& fields) {
  if (rope.dimensions < 2 || rope.dimensions > head_size || rope.dimensions % 2 != 0) {
    fail("{}: RoPE cannot turn {} dimensions of heads of size {}", fields.source(), rope.dimensions,
         head_size);
  }
  for (const double value : {rope.theta - 1, rope.factor, 1.0 * rope.original_context,
                             rope.beta_fast, rope.beta_slow, rope.amplitude}) {
    if (!(value > 0 && value < 1e30)) {
      fail("{}: RoPE needs a base above 1, and scaling parameters above 0", fields.source());
    }
  }
  return rope;
}

}  // namespace

std::optional<Fields> scaling_keys_of(const Fields& config) {
  return config.child(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

Rope read_rope(const Fields& config, int head_size, int context, const UsualRope& usual) {
  const std::optional<Fields> nested = scaling_keys_of(config);
  const Fields inner = nested.value_or(config);
  const bool clears_share = config.mentions(kShareKey) && !config.has(kShareKey);
  const double turned_share =
      read_either(config, inner, kShareKey, clears_share ? 1 : usual.turned_share.value_or(1));
  // For such a family transformers ignores the key, and other engines follow it.
  if (!usual.turned_share && turned_share != 1) refuse_key(config, kShareKey);
  Rope rope{.theta = read_either(config, inner, "rope_theta", usual.theta),
            .dimensions = static_cast<int>(head_size * std::clamp(turned_share, 0.0, 2.0)),
            .original_context = context};
  if (nested) read_scaling(config, *nested, usual, rope);
  return checked(rope, head_size, config);
}

Rope read_rope_of_layer_kind(const Fields& config, const std::optional<Fields>& scaling,
                             double theta, int head_size, int context) {
  for (const Fields& holder : {config, scaling.value_or(config)}) {
    if (holder.get(kShareKey, 1.0) != 1) refuse_key(holder, kShareKey);
  }
  Rope rope{.theta = scaling ? scaling->get("rope_theta", theta) : theta,
            .dimensions = head_size,
            .original_context = context};
  // Here transformers takes the original context only from among the scaling's keys.
  if (scaling) read_scaling(*scaling, *scaling, {}, rope);
  return checked(rope, head_size, config);
}

double yarn_amplitude(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

void check_divisors(const Rope& rope, std::span<const float> divisors, std::string_view source) {
  const auto is_factor = [](float value) { return value > 0 && std::isfinite(value); };
  if (std::ssize(divisors) != rope.dimensions / 2 || !std::ranges::all_of(divisors, is_factor))
    fail("{} should be {} positive numbers, one for each pair of dimensions that the heads turn",
         source, rope.dimensions / 2);
}

Rope read_gguf_rope(const Fields& metadata, const std::string& prefix, int head_size, int context) {
  const std::string key = prefix + "rope.";
  Rope rope{.theta = metadata.get(key + "freq_base", 10000.0),
            .dimensions = metadata.get(key + "dimension_count", head_size),
            .original_context = metadata.get(key + "scaling.original_context_length", context)};
  if (rope.original_context == 0) rope.original_context = context;
  const Scaling scaling =
      scaling_named(metadata.get<std::string>(key + "scaling.type", "linear"), metadata);
  if (scaling == Scaling::Dynamic || scaling == Scaling::Llama3)
    refuse_key(metadata, key + "scaling.type");
  const double factor =
      metadata.get(key + "scaling.factor", metadata.get(key + "scale_linear", 1.0));
  // The factors of LongRoPE are tensors.
  if (scaling != Scaling::None && scaling != Scaling::LongRope && factor != 0 && factor != 1) {
    rope.scaling = scaling;
    rope.factor = factor;
  }
  if (rope.scaling == Scaling::Yarn) {
    rope.beta_fast = metadata.get(key + "scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = metadata.get(key + "scaling.yarn_beta_slow", rope.beta_slow);
    // llama.cpp ignores `yarn_attn_factor`. Its converter also fills that key from a config's
    // `attn_factor`, which transformers ignores.
    rope.amplitude = yarn_amplitude(factor);
  }
  rope.amplitude *= metadata.get(key + "scaling.attn_factor", 1.0);
  return checked(rope, head_size, metadata);
}

}  // namespace chaski::model

#include "model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "model/config/config_keys.h"

namespace chaski::model {
namespace {

using Scaling = Rope::Scaling;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr auto kScalingNames =
    std::to_array<std::string_view>({"default", "linear", "dynamic", "llama3", "yarn"});

// transformers does not read attn_factor, extrapolation_factor, finetuned or the context here.
constexpr KeyList kScalingKeys{
    "attention_factor attn_factor beta_fast beta_slow extrapolation_factor factor finetuned "
    "high_freq_factor low_freq_factor max_position_embeddings mscale mscale_all_dim "
    "original_max_position_embeddings partial_rotary_factor rope_theta rope_type truncate type"};

Scaling scaling_named(const std::string& name, const Fields& fields) {
  if (name == "none") return Scaling::None;
  const auto* found = std::ranges::find(kScalingNames, name);
  if (found == kScalingNames.end()) {
    fail(
        "{}: the RoPE scaling \"{:.40}\" is not supported; chaski has linear, dynamic, llama3 and "
        "yarn",
        fields.source(), name);
  }
  return static_cast<Scaling>(found - kScalingNames.begin());
}

double yarn_amplitude(double factor, double weight = 1) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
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

/// How much of pair `index` YaRN slows down, from 0 to 1.
double yarn_share(const Rope& rope, int index) {
  const auto pair_that_turns = [&](double times) {
    return rope.dimensions * std::log(rope.original_context / (times * kTurn)) /
           (2 * std::log(rope.theta));
  };
  double low = pair_that_turns(rope.beta_fast);
  double high = pair_that_turns(rope.beta_slow);
  low = std::max(rope.truncate ? std::floor(low) : low, 0.0);
  high = std::min(rope.truncate ? std::ceil(high) : high, rope.dimensions - 1.0);
  return std::clamp((index - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

double llama3_share(const Rope& rope, double frequency) {
  const double turns = rope.original_context * frequency / kTurn;
  const double band = rope.high_frequency_factor - rope.low_frequency_factor;
  if (band == 0) return turns < rope.low_frequency_factor ? 1 : 0;
  return 1 - std::clamp((turns - rope.low_frequency_factor) / band, 0.0, 1.0);
}

void read_llama3(const Fields& fields, Rope& rope) {
  rope.low_frequency_factor = fields.require<double>("low_freq_factor");
  rope.high_frequency_factor = fields.require<double>("high_freq_factor");
  if (rope.high_frequency_factor < rope.low_frequency_factor)
    fail("{}: \"high_freq_factor\" should be at least \"low_freq_factor\"", fields.source());
}

void read_scaling(const Fields& config, const Fields& scaling, Rope& rope) {
  refuse_unknown_keys(scaling, kScalingKeys);
  if (scaling.has("factor") && !scaling.has("rope_type")) scaling.require<std::string>("type");
  rope.scaling =
      scaling_named(scaling.get("rope_type", scaling.get<std::string>("type", "default")), scaling);
  if (rope.scaling == Scaling::None) return;
  const double context = rope.original_context;
  if (rope.scaling == Scaling::Llama3 || rope.scaling == Scaling::Yarn) {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    rope.original_context = config.get(kKey, scaling.get(kKey, rope.original_context));
  }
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
    fail("{}: RoPE cannot turn {} dimensions of a head of {}", fields.source(), rope.dimensions,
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

std::vector<float> Rope::frequencies() const {
  double base = theta;
  // vLLM's rule: the base for the longest sequence serves all, so that cached keys stay valid.
  if (scaling == Scaling::Dynamic && dimensions > 2) {
    base *= std::pow(factor * factor - (factor - 1), dimensions / (dimensions - 2.0));
  }
  std::vector<float> result;
  for (int index = 0; index < dimensions / 2; ++index) {
    const double frequency = std::pow(base, -2.0 * index / dimensions);
    double slowed = scaling == Scaling::Linear ? 1 : 0;
    if (scaling == Scaling::Llama3) slowed = llama3_share(*this, frequency);
    if (scaling == Scaling::Yarn) slowed = yarn_share(*this, index);
    const double divisor = divisors.empty() ? 1 : divisors[index];
    result.push_back(static_cast<float>(frequency * (slowed / factor + 1 - slowed) / divisor));
  }
  return result;
}

std::string Rope::description() const {
  if (scaling == Scaling::None) return fmt::format("RoPE, base {:.0f}", theta);
  return fmt::format("RoPE, base {:.0f}, {} scaling by {}", theta,
                     kScalingNames[static_cast<int>(scaling)], factor);
}

Rope read_rope(const Fields& config, int head_size, int context, double usual_turned_share) {
  constexpr std::string_view kShareKey = "partial_rotary_factor";
  const std::optional<Fields> nested =
      config.child(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const Fields inner = nested.value_or(config);
  const bool clears_share = config.mentions(kShareKey) && !config.has(kShareKey);
  const double turned_share =
      read_either(config, inner, kShareKey, clears_share ? 1 : usual_turned_share);
  // For such a family transformers ignores the key, and other engines follow it.
  if (usual_turned_share == 1 && turned_share != 1) refuse_key(config, kShareKey);
  Rope rope{.theta = read_either(config, inner, "rope_theta", 10000),
            .dimensions = static_cast<int>(head_size * std::clamp(turned_share, 0.0, 2.0)),
            .original_context = context};
  if (nested) read_scaling(config, *nested, rope);
  return checked(rope, head_size, config);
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
  if (scaling != Scaling::None && factor != 0 && factor != 1) {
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

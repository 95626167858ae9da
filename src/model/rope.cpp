#include "model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace chaski::model {
namespace {

using Scaling = Rope::Scaling;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr auto kScalingNames =
    std::to_array<std::string_view>({"default", "linear", "dynamic", "llama3", "yarn"});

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
  rope.beta_fast = fields.get("beta_fast", rope.beta_fast);
  rope.beta_slow = fields.get("beta_slow", rope.beta_slow);
  rope.truncate = fields.get("truncate", true);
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

std::vector<float> Rope::frequencies(std::span<const float> divisors) const {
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
  std::optional<Fields> nested = config.child("rope_scaling");
  if (!nested) nested = config.child("rope_parameters");
  const auto inner_or_outer = [&](std::string_view key, double usual) {
    const double outer =
        config.child("rope_parameters").value_or(config).get(key, config.get(key, usual));
    return nested.value_or(config).get(key, outer);
  };
  const double turned_share =
      std::clamp(inner_or_outer("partial_rotary_factor", usual_turned_share), 0.0, 2.0);
  Rope rope{.theta = inner_or_outer("rope_theta", 10000),
            .dimensions = static_cast<int>(head_size * turned_share),
            .original_context = context};
  if (!nested) return checked(rope, head_size, config);

  for (const char* key : {"mrope_section", "full_attention", "sliding_attention"}) {
    if (nested->has(key)) fail("{}: \"{}\" is not supported", nested->source(), key);
  }
  if (nested->has("factor") && !nested->has("rope_type")) nested->require<std::string>("type");
  rope.scaling =
      scaling_named(nested->get("rope_type", nested->get<std::string>("type", "default")), *nested);
  if (rope.scaling != Scaling::None) rope.factor = nested->require<double>("factor");
  if (rope.scaling == Scaling::Llama3 || rope.scaling == Scaling::Yarn) {
    rope.original_context = nested->get("original_max_position_embeddings", context);
  }
  if (rope.scaling == Scaling::Llama3) {
    rope.low_frequency_factor = nested->require<double>("low_freq_factor");
    rope.high_frequency_factor = nested->require<double>("high_freq_factor");
  }
  if (rope.scaling == Scaling::Yarn) read_yarn(*nested, rope);
  return checked(rope, head_size, config);
}

Rope read_gguf_rope(const Fields& metadata, const std::string& prefix, int head_size, int context) {
  const std::string key = prefix + "rope.";
  Rope rope{.theta = metadata.get(key + "freq_base", 10000.0),
            .dimensions = metadata.get(key + "dimension_count", head_size),
            .original_context = metadata.get(key + "scaling.original_context_length", context)};
  const Scaling scaling =
      scaling_named(metadata.get<std::string>(key + "scaling.type", "linear"), metadata);
  const double factor =
      metadata.get(key + "scaling.factor", metadata.get(key + "scale_linear", 1.0));
  if (scaling != Scaling::None && factor != 0 && factor != 1) {
    rope.scaling = scaling;
    rope.factor = factor;
  }
  if (rope.scaling == Scaling::Yarn) {
    rope.beta_fast = metadata.get(key + "scaling.yarn_beta_fast", rope.beta_fast);
    rope.beta_slow = metadata.get(key + "scaling.yarn_beta_slow", rope.beta_slow);
    rope.amplitude = metadata.get(key + "scaling.yarn_attn_factor", yarn_amplitude(factor));
  }
  rope.amplitude *= metadata.get(key + "scaling.attn_factor", 1.0);
  return checked(rope, head_size, metadata);
}

}  // namespace chaski::model

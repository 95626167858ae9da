#include "model/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <fmt/format.h>

namespace chaski::model {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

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

}  // namespace

std::vector<float> Rope::frequencies(int context) const {
  const std::vector<float>& chosen =
      scaling == Scaling::LongRope && context > original_context ? long_divisors : divisors;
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
    const double divisor = chosen.empty() ? 1 : chosen[index];
    const double turning = frequency * (slowed / factor + 1 - slowed) / divisor;
    result.push_back(divisor >= kStillDivisor ? 0 : static_cast<float>(turning));
  }
  return result;
}

std::string Rope::description() const {
  if (scaling == Scaling::None) return fmt::format("RoPE, base {:.0f}", theta);
  return fmt::format("RoPE, base {:.0f}, {} scaling by {}", theta, name_of(scaling), factor);
}

std::string_view name_of(Rope::Scaling scaling) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"default", "linear", "dynamic", "llama3", "yarn", "longrope"});
  return kNames[static_cast<int>(scaling)];
}

}  // namespace chaski::model

#include "backend/cpu/experts/expert_chooser.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/sigmoid.h"

namespace chaski::backend::cpu {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

/// Takes the largest value out, and returns its index. The lowest index wins a tie.
int take_largest(std::span<float> values) {
  const auto largest = std::ranges::max_element(values);
  *largest = kRuledOut;
  return static_cast<int>(largest - values.begin());
}

}  // namespace

ExpertChooser::ExpertChooser(const ops::RouterWeights& weights, const ops::Routing& routing)
    : routing_(routing), choice_bias_(weights.choice_bias), scales_(weights.scales) {
  choice_bias_.resize(routing.experts);
  scales_.resize(routing.experts, 1);
}

void ExpertChooser::choose(std::span<const float> logits, float* route) const {
  const std::span experts(route, routing_.chosen),
      weights(route + routing_.chosen, routing_.chosen);
  const bool is_softmax = routing_.scores == ops::Routing::Scores::Softmax;

  std::array<float, ops::kMaxExperts> room;
  const std::span choices(room.data(), logits.size());
  bool is_finite = true;
  for (int expert = 0; expert < routing_.experts; ++expert) {
    choices[expert] =
        is_softmax ? logits[expert] : ops::sigmoid(logits[expert]) + choice_bias_[expert];
    is_finite &= std::isfinite(logits[expert]) && std::isfinite(choices[expert]);
  }
  if (!is_finite) {
    std::iota(experts.begin(), experts.end(), 0.0F);
    std::ranges::fill(weights, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  if (routing_.chosen_groups < routing_.groups) drop_groups(choices);

  const float peak = std::ranges::max(logits);
  const auto score = [&](float logit) {
    return is_softmax ? std::exp(logit - peak) : ops::sigmoid(logit);
  };
  float total = 0;
  for (int place = 0; place < routing_.chosen; ++place) {
    const int expert = take_largest(choices);
    experts[place] = static_cast<float>(expert);
    weights[place] = score(logits[expert]);
    total += weights[place];
  }
  if (!routing_.normalizes) total = is_softmax ? 0 : 1;
  if (!routing_.normalizes && is_softmax) {
    for (const float logit : logits) total += score(logit);
  }
  // Sigmoids can all be zero. transformers adds as much.
  const float factor = routing_.scale / (total + 1e-20F);
  for (int place = 0; place < routing_.chosen; ++place)
    weights[place] *= factor * scales_[static_cast<int>(experts[place])];
}

void ExpertChooser::drop_groups(std::span<float> choices) const {
  const int size = routing_.experts / routing_.groups;
  std::vector<float> sums(routing_.groups);
  for (int group = 0; group < routing_.groups; ++group) {
    float best = kRuledOut, second = kRuledOut;
    for (const float choice : choices.subspan(group * size, size)) {
      second = std::max(second, std::min(best, choice));
      best = std::max(best, choice);
    }
    sums[group] = best + second;
  }
  std::vector<bool> is_kept(routing_.groups);
  for (int kept = 0; kept < routing_.chosen_groups; ++kept) is_kept[take_largest(sums)] = true;
  for (int group = 0; group < routing_.groups; ++group) {
    if (!is_kept[group]) std::ranges::fill(choices.subspan(group * size, size), kRuledOut);
  }
}

}  // namespace chaski::backend::cpu

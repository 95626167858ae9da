#pragma once

#include <span>
#include <vector>

#include "ops/kinds.h"
#include "ops/weights.h"

namespace chaski::backend::cpu {

/// Turns a router's logits into a token's experts and their weights.
class ExpertChooser {
 public:
  ExpertChooser(const ops::RouterWeights& weights, const ops::Routing& routing);

  /// `route` gets the numbers of the chosen experts, and then their weights. Logits that are not
  /// finite give weights of NaN.
  void choose(std::span<const float> logits, float* route) const;

 private:
  void drop_groups(std::span<float> choices) const;

  ops::Routing routing_;
  std::vector<float> choice_bias_, scales_;
};

}  // namespace chaski::backend::cpu

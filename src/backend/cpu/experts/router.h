#pragma once

#include <vector>

#include "backend/cpu/experts/expert_chooser.h"
#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"
#include "ops/weights.h"

namespace chaski::backend::cpu {

/// A layer's router. It works in float32 whatever the model's type, since a rounding here could
/// choose another expert.
class CpuRouter final : public Router {
 public:
  CpuRouter(const ops::RouterWeights& weights, const ops::Routing& routing);

  const ops::Routing& routing() const { return routing_; }

  void route(const Kernels& kernels, ThreadPool& pool, const FloatRows& in, int rows,
             FloatRows& routes) const;

  // These read a row of `routes`, which is the logits, the chosen experts and their weights.
  int expert(const float* route, int place) const {
    return static_cast<int>(route[padded_logits_ + place]);
  }
  float weight(const float* route, int place) const {
    return route[padded_logits_ + routing_.chosen + place];
  }
  float shared_gate(const float* route) const;

 private:
  ops::Routing routing_;
  int inputs_;
  int padded_logits_;
  std::vector<float> weights_;  ///< [strip of logits][input][logit]
  std::vector<float> bias_;
  ExpertChooser chooser_;
};

}  // namespace chaski::backend::cpu

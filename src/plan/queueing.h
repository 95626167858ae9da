#pragma once

#include <optional>

#include "plan/roofline.h"

namespace chaski::plan {

struct LatencyLimits {
  std::optional<double> ttft_ms, tpot_ms;

  bool any() const { return ttft_ms || tpot_ms; }
};

struct Load {
  double requests_per_second;
  int sequences;  ///< the most that may run at once
};

/// The most Poisson arrivals at which 99% of requests meet the limits. None if a lone one does not.
std::optional<Load> highest_load(const Roofline& roofline, int max_sequences,
                                 const LatencyLimits& limits);

}  // namespace chaski::plan

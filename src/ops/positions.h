#pragma once

#include <cmath>
#include <vector>

namespace chaski::ops {

/// Queries are multiplied by 1 + beta × ln(1 + ⌊position / period⌋), as in Ministral 3.
struct QueryScaling {
  float beta = 0;
  int period = 1;

  constexpr float at(int position) const {
    const int periods = position / period;
    return beta == 0 ? 1 : 1 + beta * std::log(1 + static_cast<float>(periods));
  }
  bool operator==(const QueryScaling&) const = default;
};

/// All the ways in which attention depends on positions, apart from its mask.
struct Positions {
  /// RoPE's radians per position. Dimension j of a head turns with j + frequencies.size().
  std::vector<float> frequencies;
  float amplitude = 1;        ///< multiplies RoPE's cosines and sines
  std::vector<float> slopes;  ///< ALiBi's, one for each query head, or none
  QueryScaling query_scaling;

  bool operator==(const Positions&) const = default;
};

}  // namespace chaski::ops

#pragma once

#include <cmath>

namespace chaski::ops {

inline float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

}  // namespace chaski::ops

#pragma once

#include <cmath>
#include <type_traits>

#include "base/error.h"
#include "base/numbers.h"

// Rounding of weights and their scales that refuses to overflow float16.
namespace chaski::quant {

inline bool overflows_half(float value) {
  return std::abs(value) >= Half::kOverflow && std::isfinite(value);
}

template <typename T>
T narrow_weight(float weight) {
  if (std::is_same_v<T, Half> && overflows_half(weight))
    fail("a weight of {} is too large for float16; use --dtype bfloat16", weight);
  return from_float<T>(weight);
}

[[noreturn]] inline void fail_scale() {
  fail(
      "some weights are too large for the float16 scales of this --quantization; use fp8, or none");
}

inline Half narrow_scale(float scale) {
  if (overflows_half(scale)) fail_scale();
  return from_float<Half>(scale);
}

}  // namespace chaski::quant

#pragma once

#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace chaski::backend::cpu {
namespace {

inline void rms_norm(const float* in, const float* scale, int count, float epsilon, float* out) {
  Floats squares[2] = {};
  for (int i = 0; i < count; i += 2 * kLanes) {
    CHASKI_UNROLL for (int half = 0; half < 2; ++half) {
      const Floats values = load_floats(in + i + half * kLanes);
      squares[half] = multiply_add(values, values, squares[half]);
    }
  }
  const float mean = sum_of_lanes(squares[0] + squares[1]) / static_cast<float>(count);
  const float factor = 1 / __builtin_sqrtf(mean + epsilon);
  for (int i = 0; i < count; i += kLanes) {
    store(out + i, load_floats(in + i) * factor * load_floats(scale + i));
  }
}

inline void apply_gates(const float* gates, int count, float* values) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats gate = load_floats(gates + i);
    store(values + i, gate / (1 + exponential(-gate)) * load_floats(values + i));
  }
}

inline float largest(const float* values, int count) {
  Floats best = splat(-kInfinity);
  Ints largest_magnitude = {};
  for (int i = 0; i < count; i += kLanes) {
    best = larger(best, load_floats(values + i));
    largest_magnitude = larger(largest_magnitude, load<Ints>(values + i) & 0x7FFFFFFF);
  }
  const bool has_nan = largest_lane(largest_magnitude) > as<std::int32_t>(kInfinity);
  return has_nan ? __builtin_nanf("") : largest_lane(best);
}

inline float exponentials(const float* values, int count, float shift, float scale, float* out) {
  // A running float sum would drop the many tiny terms that follow the largest.
  constexpr int kTermsPerSum = 1024;
  double total = 0;
  for (int first = 0; first < count; first += kTermsPerSum) {
    Floats sum = {};
    for (int i = first; i < count && i < first + kTermsPerSum; i += kLanes) {
      const Floats terms = exponential((load_floats(values + i) - shift) * scale);
      store(out + i, terms);
      sum += terms;
    }
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

inline void round_floats(const float* values, int count, FloatType type, std::byte* out) {
  with_float_type(type, [&]<typename Element>(Element) {
    for (int i = 0; i < count; i += kLanes) {
      store_floats(reinterpret_cast<Element*>(out) + i, load_floats(values + i));
    }
  });
}

}  // namespace
}  // namespace chaski::backend::cpu

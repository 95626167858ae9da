#pragma once

#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace chaski::backend::cpu {
namespace {

/// Zero past the first `count`.
CHASKI_INLINE Floats load_first(const float* values, int count) {
  return lane_numbers() < count ? load_floats(values) : Floats{};
}

inline void normalize(const NormTask& task) {
  const auto count = static_cast<float>(task.count);
  Floats total = {};
  for (int i = 0; task.bias != nullptr && i < task.count; i += kLanes)
    total += load_first(task.in + i, task.count - i);
  const float mean = sum_of_lanes(total) / count;

  Floats squares = {};
  for (int i = 0; i < task.count; i += kLanes) {
    // A step's weights have pushed the scale out of the caches, and the other threads are waiting.
    __builtin_prefetch(task.scale + i);
    const Floats values =
        lane_numbers() < task.count - i ? load_floats(task.in + i) - mean : Floats{};
    squares = multiply_add(values, values, squares);
  }
  const float factor = 1 / __builtin_sqrtf(sum_of_lanes(squares) / count + task.epsilon);
  for (int i = 0; i < task.count; i += kLanes) {
    Floats values = (load_floats(task.in + i) - mean) * factor * load_floats(task.scale + i);
    if (task.bias != nullptr) values += load_floats(task.bias + i);
    if (task.adds) values += load_floats(task.out + i);
    store(task.out + i, lane_numbers() < task.count - i ? values : load_floats(task.out + i));
  }
}

/// The normal distribution's cumulative function, by Abramowitz and Stegun's formula 7.1.26.
CHASKI_INLINE Floats normal_share(Floats x) {
  const Floats z = larger(x, -x) * 0.70710678F;
  const Floats t = 1 / multiply_add(z, splat(0.3275911F), splat(1.0F));
  Floats series = splat(1.061405429F);
  CHASKI_UNROLL for (const float term :
                     {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add(series, t, splat(term));
  }
  const Floats tail = 0.5F * series * t * exponential(-z * z);
  return x < 0 ? tail : 1 - tail;
}

inline void activate(ops::Activation activation, const float* in, const float* factors, int count,
                     float* out) {
  const auto apply = [&](const auto& function) __attribute__((always_inline)) {
    for (int i = 0; i < count; i += kLanes) {
      const Floats y = function(load_floats(in + i));
      store(out + i, factors != nullptr ? y * load_floats(factors + i) : y);
    }
  };
  switch (activation) {
    case ops::Activation::Silu:
      return apply([](Floats x) { return x / (1 + exponential(-x)); });
    case ops::Activation::Gelu:
      return apply([](Floats x) { return x * normal_share(x); });
    case ops::Activation::TanhGelu:
      return apply([](Floats x) {
        return x / (1 + exponential(-1.5957691F * (x + 0.044715F * x * x * x)));
      });
    case ops::Activation::Sigmoid:
      return apply([](Floats x) { return 1 / (1 + exponential(-x)); });
    case ops::Activation::Tanh:
      return apply([](Floats x) { return soft_capped(x, 1); });
  }
}

inline void gate(const ops::Gating& gating, float* gates, const float* ups, int count) {
  if (gating.limit == 0) return activate(gating.activation, gates, ups, count, gates);
  const Floats limit = splat(gating.limit);
  const float slope = gating.slope;
  for (int i = 0; i < count; i += kLanes) {
    const Floats g = smaller(load_floats(gates + i), limit);
    const Floats u = larger(smaller(load_floats(ups + i), limit), -limit);
    store(gates + i, (u + 1) * g / (1 + exponential(-slope * g)));
  }
}

inline void add_weighted(const WeightedSums& task) {
  const auto [sums, tokens, rows, weights, out, out_stride, columns] = task;
  for (int token = 0; token < tokens; ++token) {
    if (token + kRowsAhead < tokens) prefetch_band(out + rows[token + kRowsAhead] * out_stride);
    float* row = out + rows[token] * out_stride;
    const Floats weight = splat(weights[token]);
    CHASKI_UNROLL for (int i = 0; i < kBandRows; i += kLanes) {
      const Floats before = load_floats(row + i);
      const Floats after = multiply_add(load_floats(sums + token * kBandRows + i), weight, before);
      store(row + i, lane_numbers() < columns - i ? after : before);
    }
  }
}

inline void scale_and_cap(float* values, int count, float scale, float cap) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats scaled = load_floats(values + i) * scale;
    store(values + i, cap != 0 ? soft_capped(scaled, cap) : scaled);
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

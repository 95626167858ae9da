#pragma once

#include <array>
#include <numeric>
#include <span>

// Loops over one row, written so that the compiler can vectorise them.
namespace chaski::train {

inline float dot(const float* one, const float* other, int count) {
  constexpr int kSums = 16;
  std::array<float, kSums> sums{};
  int first = 0;
  for (; first + kSums <= count; first += kSums) {
    for (int i = 0; i < kSums; ++i) sums[i] += one[first + i] * other[first + i];
  }
  for (int i = first; i < count; ++i) sums[0] += one[i] * other[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// out += factor × in
inline void add_scaled(const float* in, float factor, int count, float* __restrict out) {
  for (int i = 0; i < count; ++i) out[i] += factor * in[i];
}

/// Turns exponentials into probabilities. The least become 0, because their products would be
/// subnormal, which some processors are slow at.
inline void scale_probabilities(std::span<float> values, float factor) {
  constexpr float kNegligible = 1e-13F;
  for (float& value : values) value = value < kNegligible ? 0 : value * factor;
}

}  // namespace chaski::train

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "base/units.h"
#include "quant/tile.h"

// For what a card runs too, so that it rounds weights to the same bits as the host.
#ifdef __CUDACC__
#define CHASKI_ANYWHERE __host__ __device__
#else
#define CHASKI_ANYWHERE
#endif

namespace chaski::quant {

/// The values that codes stand for: scale × (code − zero) − offset.
struct Grid {
  float scale = 0;
  float offset = 0;
  int zero = 0;

  constexpr float inverse() const { return scale == 0 ? 0 : 1 / scale; }
};

/// NaN becomes `lowest`.
constexpr int nearest_int(float value, int lowest, int highest) {
  const float bounded =
      std::min(std::max(static_cast<float>(lowest), value), static_cast<float>(highest));
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and lround does not vectorise
  return static_cast<int>(bounded - static_cast<float>(lowest) + 0.5F) + lowest;
}

/// Finds the grid that suits up to a tile of weights, by least squares. Large weights count for
/// more, because they matter more to the model than their share of the error says.
class GroupRounder {
 public:
  CHASKI_ANYWHERE GroupRounder(std::span<const float> weights, int bits);

  /// With the zero in the middle. A negative scale lets the longer half serve either sign.
  CHASKI_ANYWHERE Grid best_centred(bool may_be_negative) const;
  /// With a scale and an offset that are not negative.
  Grid best_shifted() const;

  float error(const Grid& grid) const;
  CHASKI_ANYWHERE void round(const Grid& grid, std::uint8_t* codes) const;
  /// Rounds to a flat format with its zero in the middle, and returns the scale.
  CHASKI_ANYWHERE float round_centred(bool is_wide, std::uint8_t* codes) const;

 private:
  static constexpr int kLanes = 16;  // separate sums, so that the compiler may vectorise them

  template <int Count, typename Terms>
  CHASKI_ANYWHERE std::array<float, Count> sum(const Grid& grid, const Terms& terms) const;

  int size_;
  int top_;
  std::array<float, kTileWidth> weights_;
  std::array<float, kTileWidth> importance_;
};

CHASKI_ANYWHERE inline GroupRounder::GroupRounder(std::span<const float> weights, int bits)
    : size_(static_cast<int>(weights.size())), top_((1 << bits) - 1) {
  float squares = 0;
  for (const float weight : weights) squares += weight * weight;
  const float typical = std::sqrt(squares / static_cast<float>(size_));
  for (int i = 0; i < round_up(size_, kLanes); ++i) {
    weights_[i] = i < size_ ? weights[i] : 0;
    importance_[i] = i < size_ ? typical + std::abs(weights[i]) : 0;
  }
}

/// Adds up `terms(weight, level)`, by importance.
template <int Count, typename Terms>
CHASKI_ANYWHERE std::array<float, Count> GroupRounder::sum(const Grid& grid,
                                                           const Terms& terms) const {
  const float inverse = grid.inverse();
  const float shift = grid.offset * inverse + static_cast<float>(grid.zero);
  std::array<std::array<float, kLanes>, Count> sums{};
  for (int first = 0; first < size_; first += kLanes) {
#ifndef __CUDACC__
#pragma GCC unroll 1
#endif
    for (int i = 0; i < kLanes; ++i) {
      const float weight = weights_[first + i];
      const auto level =
          static_cast<float>(nearest_int(weight * inverse + shift, 0, top_) - grid.zero);
      const std::array<float, Count> own = terms(weight, level);
      for (int term = 0; term < Count; ++term) sums[term][i] += importance_[first + i] * own[term];
    }
  }
  std::array<float, Count> totals{};
  for (int term = 0; term < Count; ++term) {
    for (const float part : sums[term]) totals[term] += part;
  }
  return totals;
}

CHASKI_ANYWHERE inline void GroupRounder::round(const Grid& grid, std::uint8_t* codes) const {
  const float inverse = grid.inverse();
  const float shift = grid.offset * inverse + static_cast<float>(grid.zero);
  for (int i = 0; i < size_; ++i) codes[i] = nearest_int(weights_[i] * inverse + shift, 0, top_);
}

CHASKI_ANYWHERE inline Grid GroupRounder::best_centred(bool may_be_negative) const {
  const int zero = (top_ + 1) / 2;
  float peak = 0;
  for (int i = 0; i < size_; ++i)
    peak = std::abs(weights_[i]) > std::abs(peak) ? weights_[i] : peak;
  // With so many levels there is little to search for.
  if (top_ == 255 || peak == 0) return {std::abs(peak) / static_cast<float>(zero - 1), 0, zero};

  const bool on_longer_half = may_be_negative || peak < 0;
  const float step = size_ > 32 ? 0.2F : 0.1F;  // a large group gains more from cutting its peak
  Grid best{0, 0, zero};
  float best_gain = 0;
  for (int trial = -9; trial <= 9; ++trial) {
    const float reach = static_cast<float>(on_longer_half ? -zero : zero - 1) *
                        (1 + step * static_cast<float>(trial) / static_cast<float>(zero));
    const auto [xq, qq] =
        sum<2>({peak / reach, 0, zero}, [](float x, float q) { return std::array{x * q, q * q}; });
    if (qq == 0 || xq / qq * xq <= best_gain) continue;
    best.scale = xq / qq;
    best_gain = best.scale * xq;
  }
  return best;
}

CHASKI_ANYWHERE inline float GroupRounder::round_centred(bool is_wide, std::uint8_t* codes) const {
  Grid grid = best_centred(false);
  if (!is_wide) grid.scale = to_float(from_float<Half>(grid.scale));
  round(grid, codes);
  return grid.scale;
}

constexpr float fp8_scale(float peak) {
  return peak > 0 ? peak / Float8::kLargest : 1;
}

}  // namespace chaski::quant

#include "quant/rounding.h"

#include <cmath>

#include "base/units.h"

namespace chaski::quant {
namespace {

constexpr int kLanes = 16;  // separate sums, so that the compiler may vectorise them

float inverse_of(const Grid& grid) {
  return grid.scale == 0 ? 0 : 1 / grid.scale;
}

}  // namespace

GroupRounder::GroupRounder(std::span<const float> weights, int bits)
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
std::array<float, Count> GroupRounder::sum(const Grid& grid, const Terms& terms) const {
  const float inverse = inverse_of(grid);
  const float shift = grid.offset * inverse + static_cast<float>(grid.zero);
  std::array<std::array<float, kLanes>, Count> sums{};
  for (int first = 0; first < size_; first += kLanes) {
#pragma GCC unroll 1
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

float GroupRounder::error(const Grid& grid) const {
  return sum<1>(grid, [&](float weight, float level) {
    const float difference = grid.scale * level - grid.offset - weight;
    return std::array{difference * difference};
  })[0];
}

void GroupRounder::round(const Grid& grid, std::uint8_t* codes) const {
  const float inverse = inverse_of(grid);
  const float shift = grid.offset * inverse + static_cast<float>(grid.zero);
  for (int i = 0; i < size_; ++i) codes[i] = nearest_int(weights_[i] * inverse + shift, 0, top_);
}

Grid GroupRounder::best_centred(bool may_be_negative) const {
  const int zero = (top_ + 1) / 2;
  const float peak = std::ranges::max(std::span(weights_).first(size_), {},
                                      [](float weight) { return std::abs(weight); });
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

Grid GroupRounder::best_shifted() const {
  const auto [least, most] = std::ranges::minmax(std::span(weights_).first(size_));
  const float lowest = std::min(least, 0.0F);
  Grid best{(most - lowest) / static_cast<float>(top_), -lowest};
  float best_error = error(best);
  const auto [one, x] =
      sum<2>(best, [](float weight, float /*level*/) { return std::array{1.0F, weight}; });
  const auto refit = [&, one = one, x = x](const Grid& tried) {
    const auto [q, qq, xq] = sum<3>(tried, [](float weight, float level) {
      return std::array{level, level * level, weight * level};
    });
    const float determinant = one * qq - q * q;
    if (!(determinant > 0)) return;
    Grid fitted{(one * xq - x * q) / determinant, (q * xq - qq * x) / determinant};
    if (fitted.offset < 0) fitted = {xq / qq, 0};
    const float fitted_error = error(fitted);
    if (fitted.scale < 0 || !(fitted_error < best_error)) return;
    best = fitted;
    best_error = fitted_error;
  };
  for (int trial = -5; trial <= 5; ++trial) {
    const float scale =
        (most - lowest) / (static_cast<float>(top_) + 0.2F * static_cast<float>(trial));
    refit({scale, -lowest});
    refit({scale, std::max(0.0F, scale * static_cast<float>(top_) - most)});
  }
  refit(Grid(best));
  return best;
}

}  // namespace chaski::quant

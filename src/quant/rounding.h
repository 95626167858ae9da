#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "quant/tile.h"

namespace chaski::quant {

/// The values that codes stand for: scale × (code − zero) − offset.
struct Grid {
  float scale = 0;
  float offset = 0;
  int zero = 0;
};

/// NaN becomes `lowest`.
inline int nearest_int(float value, int lowest, int highest) {
  const float bounded =
      std::min(std::max(static_cast<float>(lowest), value), static_cast<float>(highest));
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and lround does not vectorise
  return static_cast<int>(bounded - static_cast<float>(lowest) + 0.5F) + lowest;
}

/// Finds the grid that suits up to a tile of weights, by least squares. Large weights count for
/// more, because they matter more to the model than their share of the error says.
class GroupRounder {
 public:
  GroupRounder(std::span<const float> weights, int bits);

  /// With the zero in the middle. A negative scale lets the longer half serve either sign.
  Grid best_centred(bool may_be_negative) const;
  /// With a scale and an offset that are not negative.
  Grid best_shifted() const;

  float error(const Grid& grid) const;
  void round(const Grid& grid, std::uint8_t* codes) const;

 private:
  template <int Count, typename Terms>
  std::array<float, Count> sum(const Grid& grid, const Terms& terms) const;

  int size_;
  int top_;
  std::array<float, kTileWidth> weights_;
  std::array<float, kTileWidth> importance_;
};

}  // namespace chaski::quant

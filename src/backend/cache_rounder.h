#pragma once

#include <limits>

#include "ops/kinds.h"
#include "quant/rounding.h"

namespace chaski::backend {

// A token whose key or value a cache cannot hold is stored with NaN in its key and nothing but
// finite numbers in its value. Every query that sees the token then becomes NaN, and its request
// fails. Earlier tokens, whose blocks other requests may share, keep their bits: a mask hides a
// key, but a value's NaN would get through a weight of zero.

/// The least magnitude that a cache cannot hold.
constexpr float cache_overflow(ops::CacheType type) {
  return type == ops::CacheType::F16 ? Half::kOverflow : std::numeric_limits<float>::infinity();
}

/// Rounds one key or value for a cache of 8 bits, in the same way on every device.
class CacheRounder {
 public:
  /// Orders numbers by their size, with NaN as the largest.
  static constexpr std::uint32_t magnitude_of(float value) {
    return std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFF;
  }

  /// The scale is `fixed` unless that is 0. It is NaN if any value is.
  constexpr CacheRounder(ops::CacheType type, std::uint32_t largest_magnitude, float fixed)
      : is_integer_(type == ops::CacheType::Int8),
        scale_(fixed > 0 && largest_magnitude <= kInfinity
                   ? fixed
                   : std::bit_cast<float>(largest_magnitude) /
                         (is_integer_ ? 127 : Float8::kLargest)),
        inverse_(scale_ > 1e-30F ? 1 / scale_ : 0) {}

  constexpr float scale() const { return scale_; }

  /// The bits of an int8 or of a Float8.
  constexpr std::uint8_t code_of(float value) const {
    return is_integer_ ? static_cast<std::uint8_t>(quant::nearest_int(value * inverse_, -127, 127))
                       : from_float<Float8>(value * inverse_).bits;
  }

 private:
  static constexpr std::uint32_t kInfinity = 0x7F800000;

  bool is_integer_;
  float scale_, inverse_;
};

}  // namespace chaski::backend

#pragma once

#include <cstdint>

namespace chaski {

/// The `index`-th number of the SplitMix64 stream `key`. There is no state, so a draw does not
/// depend on which other draws were made, or on the thread or device that makes it.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t index) {
  std::uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// Uniform in [0, 1).
constexpr double random_fraction(std::uint64_t key, std::uint64_t index) {
  return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
}

}  // namespace chaski

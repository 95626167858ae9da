#pragma once

#include <cstdint>
#include <string>

namespace chaski {

/// Such as "812 B" or "1.50 GiB".
std::string format_bytes(std::uint64_t bytes);

template <typename T>
constexpr T divide_up(T value, T unit) {
  return (value + unit - 1) / unit;
}

template <typename T>
constexpr T round_up(T value, T unit) {
  return divide_up(value, unit) * unit;
}

}  // namespace chaski

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace chaski {

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

/// IEEE 754 binary16.
struct Half {
  /// The least number that rounds to infinity. The largest finite one is 65,504.
  static constexpr float kOverflow = 65520;

  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

/// E4M3, which has no infinity. Its NaN is never written, and reads as 480.
struct Float8 {
  static constexpr float kLargest = 448;

  std::uint8_t bits;
};

enum class FloatType { F32, F16, BF16 };

constexpr int size_of(FloatType type) {
  return type == FloatType::F32 ? 4 : 2;
}

constexpr std::string_view name_of(FloatType type) {
  if (type == FloatType::F32) return "float32";
  return type == FloatType::F16 ? "float16" : "bfloat16";
}

constexpr std::optional<FloatType> float_type_named(std::string_view name) {
  if (name == "float32" || name == "float") return FloatType::F32;
  if (name == "float16" || name == "half") return FloatType::F16;
  if (name == "bfloat16") return FloatType::BF16;
  return std::nullopt;
}

/// Calls `visit` with a zero of the C++ type that `type` names.
template <typename Visit>
decltype(auto) with_float_type(FloatType type, Visit&& visit) {
  if (type == FloatType::F16) return visit(Half{});
  if (type == FloatType::BF16) return visit(BFloat16{});
  return visit(float{});
}

template <typename T>
T load_unaligned(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <typename T>
void store_unaligned(void* target, const T& value) {
  std::memcpy(target, &value, sizeof value);
}

constexpr float to_float(float value) {
  return value;
}

constexpr float to_float(BFloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

constexpr float to_float(Half value) {
  const std::uint32_t sign = std::uint32_t{value.bits & 0x8000U} << 16;
  const std::uint32_t rest = std::uint32_t{value.bits & 0x7FFFU} << 13;
  if (rest >= 0x0F800000) return std::bit_cast<float>(sign | rest | 0x7F800000);
  // Multiplying moves the exponent's bias, and normalises subnormals on the way.
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

constexpr float to_float(Float8 value) {
  const std::uint32_t rest = value.bits & 0x7F;
  const float magnitude = rest < 8 ? static_cast<float>(rest) * 0x1p-9F
                                   : std::bit_cast<float>((rest << 20) + (120 << 23));
  return value.bits < 0x80 ? magnitude : -magnitude;
}

constexpr float to_float(std::int8_t value) {
  return value;
}

/// Rounds to nearest, ties to even. Float8 saturates, and the others overflow to infinity.
template <typename T>
constexpr T from_float(float value);

template <>
constexpr float from_float<float>(float value) {
  return value;
}

template <>
constexpr BFloat16 from_float<BFloat16>(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return {0x7FC0};
  return {static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

template <>
constexpr Half from_float<Half>(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = bits >> 16 & 0x8000;
  const std::uint32_t rest = bits & 0x7FFFFFFF;
  std::uint32_t rounded = (rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13;
  // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the mantissa.
  if (rest < 0x38800000) rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F);
  if (rest >= std::bit_cast<std::uint32_t>(Half::kOverflow))
    rounded = rest > 0x7F800000 ? 0x7E00 : 0x7C00;
  return {static_cast<std::uint16_t>(sign | (rounded & 0x7FFF))};
}

template <>
constexpr Float8 from_float<Float8>(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rest = bits & 0x7FFFFFFF;
  std::uint32_t rounded = (rest - (120 << 23) + 0x7FFFF + (rest >> 20 & 1)) >> 20;
  if (rest < 121 << 23)
    rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0x1p14F);
  if (rest > std::bit_cast<std::uint32_t>(Float8::kLargest)) rounded = 0x7E;
  return {static_cast<std::uint8_t>((bits >> 24 & 0x80) | (rounded & 0x7F))};
}

}  // namespace chaski

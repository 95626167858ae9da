#pragma once

#include "backend/cuda/kernels/threads.h"

// Turns four codes, one in each byte of a word, into 16-bit floats: exactly, and with no conversion
// instruction. Each such float times `kUnit` plus `kMiddle` is its level. The unit keeps them near
// 1, so that the scale that goes with them is as large as the weights, and does not underflow.
namespace chaski::backend::cuda {

using TwoPairs = std::array<std::uint32_t, 2>;

template <typename T>
constexpr std::uint32_t pair_of(float value) {
  return from_float<T>(value).bits * 0x10001U;
}

template <typename T, int Bits>
struct IntegerLevels {
  static constexpr bool kIsHalf = std::is_same_v<T, Half>;
  static constexpr bool kFitsMantissa = kIsHalf || Bits < 8;
  static constexpr float kMiddle = 1 << (Bits - 1);
  static constexpr float kUnit = kFitsMantissa ? kMiddle : 1;

  static CHASKI_DEVICE TwoPairs of(std::uint32_t quad) {
    return {pair(quad, 0x4140), pair(quad, 0x4342)};
  }

 private:
  /// The float whose last digit is worth 1. A code becomes its low byte.
  static constexpr float kBase = kIsHalf ? 1024 : 128;

  static CHASKI_DEVICE std::uint32_t pair(std::uint32_t quad, std::uint32_t choices) {
    constexpr std::uint32_t kHighByte = from_float<T>(kBase).bits >> 8;
    if constexpr (kFitsMantissa) {
      constexpr std::uint32_t kFactor = pair_of<T>(1 / kUnit);
      constexpr std::uint32_t kShift = pair_of<T>(-(kBase + kMiddle) / kUnit);
      return ptx::multiply_add_pair<T>(ptx::pick_bytes(quad, kHighByte, choices), kFactor, kShift);
    } else {
      // The eighth bit lands in the exponent, where it doubles the base that is taken off.
      constexpr std::uint32_t kMinusOne = pair_of<T>(-1);
      return ptx::multiply_add_pair<T>(ptx::pick_bytes(~quad & 0x80808080, kHighByte, choices),
                                       kMinusOne,
                                       ptx::pick_bytes(quad & 0x7F7F7F7F, kHighByte, choices));
    }
  }
};

template <typename T>
struct Fp8Levels {
  static constexpr float kMiddle = 0;
  static constexpr float kUnit = 256;

  static CHASKI_DEVICE TwoPairs of(std::uint32_t quad) {
    return {pair(ptx::pick_bytes(quad, 0, 0x1404)), pair(ptx::pick_bytes(quad, 0, 0x3424))};
  }

 private:
  /// Moves the exponent to the low end of the wider one.
  static CHASKI_DEVICE std::uint32_t pair(std::uint32_t high_bytes) {
    const std::uint32_t signs = high_bytes & 0x80008000;
    if constexpr (std::is_same_v<T, Half>) {
      return signs | (high_bytes >> 1 & 0x3F803F80);
    } else {
      constexpr std::uint32_t kOtherBias = pair_of<T>(0x1p112F);
      return ptx::multiply_add_pair<T>(signs | (high_bytes >> 4 & 0x07F007F0), kOtherBias, 0);
    }
  }
};

/// The scale of a group of MXFP4 or NVFP4, without its unit.
CHASKI_DEVICE float byte_scale(quant::TileFormat::ByteScale kind, std::uint32_t byte) {
  if (kind == quant::TileFormat::ByteScale::PowerOfTwo) return std::bit_cast<float>(byte << 23);
  return 256 *
         ptx::widen(Half{static_cast<std::uint16_t>((byte & 0x7F) << 7 | (byte & 0x80) << 8)});
}

/// The table's bytes for four codes.
template <int Bits>
CHASKI_DEVICE std::uint32_t look_up(const ptx::Words& table, std::uint32_t quad) {
  const std::uint32_t nibbles = ptx::pick_bytes(quad | quad >> 4, 0, 0x4420);
  const std::uint32_t low = ptx::pick_bytes(table[0], table[1], nibbles);
  if constexpr (Bits < 4) return low;
  return ptx::pick_bytes(low, ptx::pick_bytes(table[2], table[3], nibbles),
                         0x3210 | (nibbles & 0x8888) >> 1);
}

}  // namespace chaski::backend::cuda

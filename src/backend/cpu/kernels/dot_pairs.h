#pragma once

#include "backend/cpu/kernels/lanes.h"

// Dot products for x86 without VNNI, which multiplies bytes in pairs into saturating 16-bit sums.
// See PortableDot for what each member does.
namespace chaski::backend::cpu {
namespace {

/// Stays in 16 bits for a whole group. The sums may wrap on the way, but they end in range.
struct NarrowDot {
  static constexpr int kTokens = kRegisters == 16 ? 5 : 6;
  static constexpr int kSums = kRegisters == 16 ? 10 : 24;

  using Weights = Ints;

  static std::int32_t start(int zero, int first, int second) {
    return pair_of_shorts(-zero * first, -zero * second);
  }

  CHASKI_INLINE static Weights prepare(Ints levels) { return levels; }
  CHASKI_INLINE static Ints add(Ints sum, Weights weights, Ints inputs) {
    return as<Ints>(as<UnsignedShorts>(sum) +
                    as<UnsignedShorts>(multiply_byte_pairs(weights, inputs)));
  }
  CHASKI_INLINE static Ints end(Ints sum) { return add_short_pairs(sum); }
};

/// A pair of full 8-bit levels would saturate, so they are centred and their signs moved to the
/// inputs.
struct WideDot {
  static constexpr int kTokens = 4;
  static constexpr int kSums = kRegisters == 16 ? 8 : 16;

  using Weights = SignedBytes;

  static std::int32_t start(int zero, int first, int second) {
    return (128 - zero) * (first + second);
  }

  CHASKI_INLINE static Weights prepare(Ints levels) {
    return split_signs(as<Ints>(as<Bits>(levels) ^ 0x80808080));
  }
  CHASKI_INLINE static Ints add(Ints sum, const Weights& weights, Ints inputs) {
    return sum +
           add_short_pairs(multiply_byte_pairs(weights.magnitudes, apply_signs(weights, inputs)));
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

/// See Int16Attention.
struct Int16Dot {
  CHASKI_INLINE static Ints add(Ints sum, Ints a, Ints b) {
    return as<Ints>(as<Bits>(sum) + as<Bits>(multiply_short_pairs(a, b)));
  }
  CHASKI_INLINE static Ints add_halves(Ints a, Ints b) {
    return as<Ints>(as<UnsignedShorts>(a) + as<UnsignedShorts>(b));
  }
};

}  // namespace
}  // namespace chaski::backend::cpu

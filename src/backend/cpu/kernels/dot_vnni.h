#pragma once

#include "backend/cpu/kernels/vectors/avx512.h"

namespace chaski::backend::cpu {
namespace {

/// See PortableDot.
struct VnniDot {
  static constexpr int kTokens = 3;
  static constexpr int kSums = 12;
  static constexpr bool kIsOneInstruction = true;

  using Weights = Ints;

  static std::int32_t start(int zero, int first, int second) { return -zero * (first + second); }

  CHASKI_INLINE static Weights prepare(Ints levels) { return levels; }
  CHASKI_INLINE static Ints add(Ints sum, Weights weights, Ints inputs) {
    return as<Ints>(
        _mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(weights), as<__m512i>(inputs)));
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

/// See Int16Attention.
struct VnniInt16Dot {
  CHASKI_INLINE static Ints multiply(Ints a, Ints b) { return multiply_short_pairs(a, b); }
  CHASKI_INLINE static Ints add(Ints sum, Ints a, Ints b) {
    return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
  }
};

}  // namespace
}  // namespace chaski::backend::cpu

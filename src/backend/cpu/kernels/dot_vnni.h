#pragma once

#include "backend/cpu/kernels/vectors/avx512.h"

namespace chaski::backend::cpu {
namespace {

// The dot products are in assembly so that their operands are registers. With one in memory, as the
// compiler would often have it, Intel's cores do half as many in a cycle.

/// See PortableDot.
struct VnniDot {
  static constexpr int kTokens = 3;
  static constexpr int kSums = 12;
  static constexpr bool kIsOneInstruction = true;

  using Weights = Ints;

  static std::int32_t start(int zero, int first, int second) { return -zero * (first + second); }

  /// Clearing a register takes no pipe. The compiler would copy a cleared one, which may.
  CHASKI_INLINE static Ints fresh_zero() {
    Ints zero;
    asm volatile("vpxord %x0, %x0, %x0" : "=v"(zero));
    return zero;
  }
  CHASKI_INLINE static Weights prepare(Ints levels) { return levels; }
  CHASKI_INLINE static Ints add(Ints sum, Weights weights, Ints inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

/// See Int16Attention.
struct VnniInt16Dot {
  CHASKI_INLINE static Ints multiply(Ints a, Ints b) { return multiply_short_pairs(a, b); }
  CHASKI_INLINE static Ints add(Ints sum, Ints a, Ints b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

}  // namespace
}  // namespace chaski::backend::cpu

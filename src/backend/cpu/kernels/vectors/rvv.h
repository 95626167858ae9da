#pragma once

#include <riscv_vector.h>

// RISC-V's vectors. Ours is two registers of the shortest length that the path is compiled for, so
// it runs at any longer one too. See vector_portable.h for what each function does.
namespace chaski::backend::cpu {
namespace {
inline constexpr int kLanes = 2 * __riscv_v_min_vlen / 32;
inline constexpr int kRegisters = 16;
}  // namespace
}  // namespace chaski::backend::cpu

#include "backend/cpu/kernels/vectors/halves_by_bits.h"

namespace chaski::backend::cpu {
namespace {

CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return __builtin_elementwise_fma(a, b, c);
}

CHASKI_INLINE void pin(Ints& /*sum*/) {}

/// Intrinsics take only vectors whose length is unknown, so ours pass through memory.
CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  auto* bytes = reinterpret_cast<std::uint8_t*>(&codes);
  const vuint8m2_t levels = __riscv_vrgather(
      __riscv_vle8_v_u8m2(table, 16), __riscv_vle8_v_u8m2(bytes, sizeof codes), sizeof codes);
  __riscv_vse8(bytes, levels, sizeof codes);
  return codes;
}

/// Stays in 16 bits for a whole group: each half of a lane sums one half of the quads.
struct NarrowDot {
  static constexpr int kTokens = 4;
  static constexpr int kSums = 8;

  using Unsigned = VectorOf<std::uint16_t, 2 * kLanes>::Type;
  struct Weights {
    Unsigned even, odd;
  };

  static std::int32_t start(int zero, int first, int second) {
    return pair_of_shorts(-zero * first, -zero * second);
  }

  CHASKI_INLINE static Weights prepare(Ints levels) {
    return {as<Unsigned>(levels) & 0xFF, as<Unsigned>(levels) >> 8};
  }
  CHASKI_INLINE static Ints add(Ints sum, Weights weights, Ints inputs) {
    const auto even = as<Unsigned>(as<Shorts>(as<Unsigned>(inputs) << 8) >> 8);
    const auto odd = as<Unsigned>(as<Shorts>(inputs) >> 8);
    return as<Ints>(as<Unsigned>(sum) + weights.even * even + weights.odd * odd);
  }
  CHASKI_INLINE static Ints end(Ints sum) {
    return (as<Ints>(as<Bits>(sum) << 16) >> 16) + (sum >> 16);
  }
};

/// Multiplies in 32 bits, by one input at a time.
struct WideDot {
  static constexpr int kTokens = 6;
  static constexpr int kSums = 6;

  struct Weights {
    Ints columns[4];
  };

  static std::int32_t start(int zero, int first, int second) { return -zero * (first + second); }

  CHASKI_INLINE static Weights prepare(Ints levels) {
    return {
        {levels & 0xFF, levels >> 8 & 0xFF, levels >> 16 & 0xFF, as<Ints>(as<Bits>(levels) >> 24)}};
  }
  CHASKI_INLINE static Ints add(Ints sum, const Weights& weights, Ints inputs) {
    CHASKI_UNROLL for (int i = 0; i < 4; ++i) {
      sum += weights.columns[i] * std::int32_t{static_cast<std::int8_t>(inputs[0] >> 8 * i)};
    }
    return sum;
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

}  // namespace
}  // namespace chaski::backend::cpu

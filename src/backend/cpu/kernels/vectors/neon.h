#pragma once

#include <arm_neon.h>

// Arm's vectors. See vector_portable.h for what each function does.
namespace chaski::backend::cpu {
namespace {
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
}  // namespace
}  // namespace chaski::backend::cpu

#include "backend/cpu/kernels/vectors/generic.h"

namespace chaski::backend::cpu {
namespace {

CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return vfmaq_f32(c, a, b);
}

CHASKI_INLINE void pin(Ints& sum) {
  asm("" : "+w"(sum));
}

CHASKI_INLINE Floats load_halves(const void* source) {
  return vcvt_f32_f16(load<float16x4_t>(source));
}

CHASKI_INLINE void store_halves(void* target, Floats values) {
  store(target, vcvt_f16_f32(values));
}

CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  return as<Ints>(vqtbl1q_u8(vld1q_u8(table), as<uint8x16_t>(codes)));
}

/// For instructions that multiply only signed bytes: `Centres` takes 128 off levels that may
/// reach it. A dot product adds its own `add`.
template <bool Centres>
struct SignedDot {
  static constexpr int kTokens = 6;
  static constexpr int kSums = 24;

  using Weights = int8x16_t;

  static std::int32_t start(int zero, int first, int second) {
    return ((Centres ? 128 : 0) - zero) * (first + second);
  }

  CHASKI_INLINE static Weights prepare(Ints levels) {
    return as<Weights>(Centres ? as<Bits>(levels) ^ 0x80808080 : as<Bits>(levels));
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

}  // namespace
}  // namespace chaski::backend::cpu

#pragma once

namespace chaski::backend::cpu {
namespace {
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
}  // namespace
}  // namespace chaski::backend::cpu

#include "backend/cpu/kernels/vectors/halves_by_bits.h"

// The vector layer in plain C++. The other layers have the same functions, which are described here
// and in vector_generic.h.
namespace chaski::backend::cpu {
namespace {

/// a × b + c. Whether it rounds once or twice is up to the layer.
CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return a * b + c;
}

/// Keeps the compiler from regrouping a chain of integer sums, which would spill registers, and
/// from loading a vector again for each use.
CHASKI_INLINE void pin(Ints& /*sum*/) {}

/// Replaces each byte, which is below 16, with its entry in `table`.
CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  using Bytes = std::uint8_t __attribute__((vector_size(16)));
  auto bytes = as<Bytes>(codes);
  for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
  return as<Ints>(bytes);
}

/// Sums four matmuls of an unsigned level and a signed input in each lane. A group's sum goes
/// from `start` through `add` to `end`.
struct PortableDot {
  static constexpr int kTokens = 3;  ///< the most that share a load of the weights
  static constexpr int kSums = 6;    ///< vectors of sums that fit in registers

#if defined(__riscv) && !defined(__riscv_vector)
  // For a processor without vectors, clang unrolls no loop that has vector types in it. So the
  // levels are unpacked first, by code that needs no unrolling, and multiplied as plain bytes.
  static constexpr bool kUnpacksFirst = true;

  /// The sum of one lane over `Quads` words that are `stride` bytes apart.
  template <int Quads>
  CHASKI_INLINE static std::int32_t sum_lane(const std::uint8_t* levels, int stride,
                                             const std::int8_t* inputs) {
    std::int32_t sum = 0;
    CHASKI_UNROLL for (int i = 0; i < 4 * Quads; ++i) sum +=
        levels[i / 4 * stride + i % 4] * inputs[i];
    return sum;
  }
#endif

  struct Weights {
    Shorts even, odd;
  };

  /// `first` and `second` are the sums of the group's inputs in each half of a quad.
  static std::int32_t start(int zero, int first, int second) { return -zero * (first + second); }

  CHASKI_INLINE static Weights prepare(Ints levels) {
    return {as<Shorts>(levels & 0x00FF00FF), as<Shorts>(levels >> 8 & 0x00FF00FF)};
  }
  CHASKI_INLINE static Ints add(Ints sum, Weights weights, Ints inputs) {
    const Bits even = as<Bits>(weights.even * (as<Shorts>(as<Bits>(inputs) << 8) >> 8));
    const Bits odd = as<Bits>(weights.odd * (as<Shorts>(inputs) >> 8));
    return sum + (as<Ints>(even << 16) >> 16) + (as<Ints>(even) >> 16) +
           (as<Ints>(odd << 16) >> 16) + (as<Ints>(odd) >> 16);
  }
  CHASKI_INLINE static Ints end(Ints sum) { return sum; }
};

}  // namespace
}  // namespace chaski::backend::cpu

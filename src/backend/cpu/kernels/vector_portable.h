#pragma once

#include "backend/cpu/kernels/lanes.h"
#include "base/numbers.h"

// The vector layer in plain C++, with the compiler's 128-bit vectors. The other layers have the
// same functions, which are described here.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;

using Floats = float __attribute__((vector_size(16)));
using Ints = std::int32_t __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));
using Shorts = std::int16_t __attribute__((vector_size(16)));

/// a × b + c. Whether it rounds once or twice is up to the layer.
CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return a * b + c;
}

/// Keeps the compiler from regrouping a chain of integer sums, which would spill registers.
CHASKI_INLINE void pin(Ints& /*sum*/) {}

template <typename Element>
CHASKI_INLINE Ints load_widened(const void* source) {
  const auto at = [&](int lane) {
    return load<Element>(static_cast<const char*>(source) + lane * sizeof(Element));
  };
  return Ints{at(0), at(1), at(2), at(3)};
}

CHASKI_INLINE Ints load_int8s(const void* source) {
  return load_widened<std::int8_t>(source);
}

CHASKI_INLINE Ints load_uint16s(const void* source) {
  return load_widened<std::uint16_t>(source);
}

CHASKI_INLINE Floats load_halves(const void* source) {
  const Bits bits = as<Bits>(load_uint16s(source));
  const Bits rest = (bits & 0x7FFF) << 13;
  const Bits finite = as<Bits>(as<Floats>(rest) * 0x1p112F);
  return as<Floats>((rest >= 0x0F800000 ? rest | 0x7F800000 : finite) | (bits & 0x8000) << 16);
}

/// The values are finite in float16, or NaN.
CHASKI_INLINE void store_halves(void* target, Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) {
    store(static_cast<char*>(target) + 2 * lane, from_float<Half>(values[lane]));
  }
}

/// The values fit.
CHASKI_INLINE void store_uint16s(void* target, Ints values) {
  for (int lane = 0; lane < kLanes; ++lane) {
    store(static_cast<char*>(target) + 2 * lane, static_cast<std::uint16_t>(values[lane]));
  }
}

/// The values fit.
CHASKI_INLINE void store_int8s(void* target, Ints values) {
  for (int lane = 0; lane < kLanes; ++lane) {
    static_cast<std::int8_t*>(target)[lane] = static_cast<std::int8_t>(values[lane]);
  }
}

/// Replaces each byte, which is below 16, with its entry in `table`.
CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  using Bytes = std::uint8_t __attribute__((vector_size(16)));
  auto bytes = as<Bytes>(codes);
  for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
  return as<Ints>(bytes);
}

/// Sums four products of an unsigned level and a signed input in each lane. A group's sum goes
/// from `start` through `add` to `end`.
struct PortableDot {
  static constexpr int kTokens = 3;  ///< the most that share a load of the weights
  static constexpr int kSums = 6;    ///< vectors of sums that fit in registers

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

#pragma once

#include "backend/cpu/kernels/vectors/generic.h"

// float16 for processors that may have no instructions for it, as in base/numbers.h.
namespace chaski::backend::cpu {
namespace {

CHASKI_INLINE Floats load_halves(const void* source) {
  const Bits bits = as<Bits>(load_uint16s(source));
  const Bits rest = (bits & 0x7FFF) << 13;
  const Bits finite = as<Bits>(as<Floats>(rest) * 0x1p112F);
  return as<Floats>((rest >= 0x0F800000 ? rest | 0x7F800000 : finite) | (bits & 0x8000) << 16);
}

CHASKI_INLINE void store_halves(void* target, Floats values) {
  const Bits rest = as<Bits>(values) & 0x7FFFFFFF;
  const Bits normal = (rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13;
  const Bits finite = rest < 0x38800000 ? as<Bits>(as<Floats>(rest) + 0.5F) : normal;
  const Bits bounded = rest >= 0x477FF000 ? Bits{} + 0x7C00 : finite & 0x7FFF;
  const Bits rounded = rest > 0x7F800000 ? Bits{} + 0x7E00 : bounded;
  store_uint16s(target, as<Ints>(rounded | (as<Bits>(values) >> 16 & 0x8000)));
}

}  // namespace
}  // namespace chaski::backend::cpu

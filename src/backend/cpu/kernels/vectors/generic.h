#pragma once

#include "backend/cpu/kernels/lanes.h"

// The part of a vector layer that the compiler's own vectors can say, for the `kLanes` of the file
// that includes this. The other layers have the same functions, which are described here.
namespace chaski::backend::cpu {
namespace {

template <typename Element, int Lanes = kLanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias
  typedef Element Type __attribute__((vector_size(Lanes * sizeof(Element))));
};

using Floats = VectorOf<float>::Type;
using Ints = VectorOf<std::int32_t>::Type;
using Bits = VectorOf<std::uint32_t>::Type;
using Shorts = VectorOf<std::int16_t, 2 * kLanes>::Type;

CHASKI_INLINE Ints load_int8s(const void* source) {
  return __builtin_convertvector(load<VectorOf<std::int8_t>::Type>(source), Ints);
}

CHASKI_INLINE Ints load_uint16s(const void* source) {
  return __builtin_convertvector(load<VectorOf<std::uint16_t>::Type>(source), Ints);
}

/// The values fit.
CHASKI_INLINE void store_uint16s(void* target, Ints values) {
  store(target, __builtin_convertvector(values, VectorOf<std::uint16_t>::Type));
}

/// The values fit.
CHASKI_INLINE void store_int8s(void* target, Ints values) {
  store(target, __builtin_convertvector(values, VectorOf<std::int8_t>::Type));
}

}  // namespace
}  // namespace chaski::backend::cpu

#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/lanes.h"

// See vector_portable.h for what each function does. The masked forms of some intrinsics stand in
// for the plain ones, in which g++ 12 sees an uninitialised variable.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
inline constexpr __mmask16 kAllLanes = 0xFFFF;

using Floats = float __attribute__((vector_size(64)));
using Ints = std::int32_t __attribute__((vector_size(64)));
using Bits = std::uint32_t __attribute__((vector_size(64)));
using UnsignedShorts = std::uint16_t __attribute__((vector_size(64)));

CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

CHASKI_INLINE void pin(Ints& sum) {
  asm("" : "+v"(sum));
}

CHASKI_INLINE Ints load_int8s(const void* source) {
  return as<Ints>(_mm512_maskz_cvtepi8_epi32(kAllLanes, load<__m128i>(source)));
}

CHASKI_INLINE Ints load_uint16s(const void* source) {
  return as<Ints>(_mm512_maskz_cvtepu16_epi32(kAllLanes, load<__m256i>(source)));
}

CHASKI_INLINE Floats load_halves(const void* source) {
  return _mm512_maskz_cvtph_ps(kAllLanes, load<__m256i>(source));
}

CHASKI_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
}

CHASKI_INLINE void store_uint16s(void* target, Ints values) {
  store(target, _mm512_maskz_cvtepi32_epi16(kAllLanes, as<__m512i>(values)));
}

CHASKI_INLINE void store_int8s(void* target, Ints values) {
  store(target, _mm512_maskz_cvtepi32_epi8(kAllLanes, as<__m512i>(values)));
}

CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  const __m512i entries = _mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(table));
  return as<Ints>(_mm512_shuffle_epi8(entries, as<__m512i>(codes)));
}

// For dot_pairs.h.

CHASKI_INLINE Ints multiply_byte_pairs(Ints unsigned_bytes, Ints signed_bytes) {
  return as<Ints>(_mm512_maddubs_epi16(as<__m512i>(unsigned_bytes), as<__m512i>(signed_bytes)));
}

CHASKI_INLINE Ints multiply_short_pairs(Ints a, Ints b) {
  return as<Ints>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
}

CHASKI_INLINE Ints add_short_pairs(Ints shorts) {
  return multiply_short_pairs(shorts, Ints{} + 0x10001);
}

struct SignedBytes {
  Ints magnitudes;
  __mmask64 negative;
};

CHASKI_INLINE SignedBytes split_signs(Ints bytes) {
  return {as<Ints>(_mm512_abs_epi8(as<__m512i>(bytes))), _mm512_movepi8_mask(as<__m512i>(bytes))};
}

CHASKI_INLINE Ints apply_signs(const SignedBytes& from, Ints bytes) {
  const auto plain = as<__m512i>(bytes);
  return as<Ints>(_mm512_mask_sub_epi8(plain, from.negative, _mm512_setzero_si512(), plain));
}

}  // namespace
}  // namespace chaski::backend::cpu

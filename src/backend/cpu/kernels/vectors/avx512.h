#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/lanes.h"

// See generic.h and portable.h for what each function does. The masked forms of some intrinsics
// stand in for the plain ones, in which g++ 12 sees an uninitialised variable.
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

CHASKI_INLINE Ints narrow_to_shorts(Ints first, Ints second) {
  const __m512i quarters = _mm512_packs_epi32(as<__m512i>(first), as<__m512i>(second));
  return as<Ints>(__builtin_shufflevector(quarters, quarters, 0, 2, 4, 6, 1, 3, 5, 7));
}

CHASKI_INLINE void store_int8s(void* target, Ints values) {
  store(target, _mm512_maskz_cvtepi32_epi8(kAllLanes, as<__m512i>(values)));
}

CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  const __m512i entries = _mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(table));
  return as<Ints>(_mm512_shuffle_epi8(entries, as<__m512i>(codes)));
}

// For int16_attention.h, which has plainer forms for the other layers.
#define CHASKI_SCALES_BY_POWERS

CHASKI_INLINE bool any_above(Floats values, Floats bounds) {
  return _mm512_cmp_ps_mask(values, bounds, _CMP_GT_OQ) != 0;
}

CHASKI_INLINE Floats less_nearest_integer(Floats values) {
  return _mm512_maskz_reduce_ps(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

CHASKI_INLINE Floats times_power_of_two(Floats values, Floats integers) {
  return _mm512_maskz_scalef_ps(kAllLanes, values, integers);
}

// For compressed_bfloat16.h. The last three work within each run of kInterleavedBytes.
#define CHASKI_COMPRESSES_BFLOAT16

/// A bit for each value.
CHASKI_INLINE std::uint32_t shorts_below(UnsignedShorts values, std::uint16_t bound) {
  return _mm512_cmplt_epu16_mask(as<__m512i>(values), as<__m512i>(UnsignedShorts{} + bound));
}

/// The values fit.
CHASKI_INLINE Bits narrow_to_bytes(UnsignedShorts first, UnsignedShorts second) {
  return as<Bits>(_mm512_packus_epi16(as<__m512i>(first), as<__m512i>(second)));
}

CHASKI_INLINE Bits interleave_first_bytes(Bits low, Bits high) {
  return as<Bits>(_mm512_unpacklo_epi8(as<__m512i>(low), as<__m512i>(high)));
}

CHASKI_INLINE Bits interleave_second_bytes(Bits low, Bits high) {
  return as<Bits>(_mm512_unpackhi_epi8(as<__m512i>(low), as<__m512i>(high)));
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

#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/lanes.h"

// See generic.h and portable.h for what each function does.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;

using Floats = float __attribute__((vector_size(32)));
using Ints = std::int32_t __attribute__((vector_size(32)));
using Bits = std::uint32_t __attribute__((vector_size(32)));
using UnsignedShorts = std::uint16_t __attribute__((vector_size(32)));

CHASKI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

CHASKI_INLINE void pin(Ints& sum) {
  asm("" : "+x"(sum));
}

CHASKI_INLINE Ints load_int8s(const void* source) {
  return as<Ints>(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(source))));
}

CHASKI_INLINE Ints load_uint16s(const void* source) {
  return as<Ints>(_mm256_cvtepu16_epi32(load<__m128i>(source)));
}

CHASKI_INLINE Floats load_halves(const void* source) {
  return _mm256_cvtph_ps(load<__m128i>(source));
}

CHASKI_INLINE void store_halves(void* target, Floats values) {
  store(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

CHASKI_INLINE void store_uint16s(void* target, Ints values) {
  const auto both = as<__m256i>(values);
  store(target, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}

CHASKI_INLINE void store_int8s(void* target, Ints values) {
  const auto both = as<__m256i>(values);
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  _mm_storel_epi64(static_cast<__m128i*>(target), _mm_packs_epi16(shorts, shorts));
}

CHASKI_INLINE Ints look_up(const std::uint8_t* table, Ints codes) {
  const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return as<Ints>(_mm256_shuffle_epi8(entries, as<__m256i>(codes)));
}

// For compressed_bfloat16.h. The last three work within each run of kInterleavedBytes.
#define CHASKI_COMPRESSES_BFLOAT16

/// A bit for each value.
CHASKI_INLINE std::uint32_t shorts_below(UnsignedShorts values, std::uint16_t bound) {
  const auto below = as<__m256i>(values < bound);
  return _mm_movemask_epi8(
      _mm_packs_epi16(_mm256_castsi256_si128(below), _mm256_extracti128_si256(below, 1)));
}

/// The values fit.
CHASKI_INLINE Bits narrow_to_bytes(UnsignedShorts first, UnsignedShorts second) {
  return as<Bits>(_mm256_packus_epi16(as<__m256i>(first), as<__m256i>(second)));
}

CHASKI_INLINE Bits interleave_first_bytes(Bits low, Bits high) {
  return as<Bits>(_mm256_unpacklo_epi8(as<__m256i>(low), as<__m256i>(high)));
}

CHASKI_INLINE Bits interleave_second_bytes(Bits low, Bits high) {
  return as<Bits>(_mm256_unpackhi_epi8(as<__m256i>(low), as<__m256i>(high)));
}

/// The values of both, in order, as int16. They fit.
CHASKI_INLINE Ints narrow_to_shorts(Ints first, Ints second) {
  return as<Ints>(
      _mm256_permute4x64_epi64(_mm256_packs_epi32(as<__m256i>(first), as<__m256i>(second)), 0xD8));
}

// For dot_pairs.h.

CHASKI_INLINE Ints multiply_byte_pairs(Ints unsigned_bytes, Ints signed_bytes) {
  return as<Ints>(_mm256_maddubs_epi16(as<__m256i>(unsigned_bytes), as<__m256i>(signed_bytes)));
}

CHASKI_INLINE Ints multiply_short_pairs(Ints a, Ints b) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

CHASKI_INLINE Ints add_short_pairs(Ints shorts) {
  return multiply_short_pairs(shorts, Ints{} + 0x10001);
}

struct SignedBytes {
  Ints magnitudes, signs;
};

CHASKI_INLINE SignedBytes split_signs(Ints bytes) {
  return {as<Ints>(_mm256_abs_epi8(as<__m256i>(bytes))), bytes};
}

CHASKI_INLINE Ints apply_signs(const SignedBytes& from, Ints bytes) {
  return as<Ints>(_mm256_sign_epi8(as<__m256i>(bytes), as<__m256i>(from.signs)));
}

}  // namespace
}  // namespace chaski::backend::cpu

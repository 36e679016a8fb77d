// Defines the primitives for AVX-512 (F, BW, DQ and VL), except the 8-bit products. portable.h
// describes each.
#pragma once

#include <immintrin.h>

#define NNCLI_VECTOR_BYTES 64
#include "types.h"

namespace NNCLI_ISA {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

// Returns a mask of the first `count` lanes.
NNCLI_INLINE uint64_t first(int64_t count) { return _bzhi_u64(~0ull, lesser<int64_t>(count, 64)); }

NNCLI_INLINE Floats load(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps(first(count), from);
}
NNCLI_INLINE Bytes load(const uint8_t* from, int64_t count) {
  return (Bytes)_mm512_maskz_loadu_epi8(first(count), from);
}
NNCLI_INLINE void store(float* to, Floats v, int64_t count) {
  _mm512_mask_storeu_ps(to, first(count), v);
}
NNCLI_INLINE void store(uint8_t* to, Bytes v, int64_t count) {
  _mm512_mask_storeu_epi8(to, first(count), (__m512i)v);
}

// The compiler's generic form is a comparison and a blend.
NNCLI_INLINE Floats lesser(Floats a, Floats b) { return _mm512_min_ps(a, b); }
NNCLI_INLINE Floats greater(Floats a, Floats b) { return _mm512_max_ps(a, b); }

NNCLI_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
NNCLI_INLINE Floats sqrt(Floats v) { return _mm512_sqrt_ps(v); }
NNCLI_INLINE Ints round_to_ints(Floats v) { return (Ints)_mm512_cvtps_epi32(v); }

NNCLI_INLINE Floats zip_low(Floats a, Floats b) {
  return _mm512_permutex2var_ps(
      a, (__m512i)Ints{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, b);
}
NNCLI_INLINE Floats zip_high(Floats a, Floats b) {
  return _mm512_permutex2var_ps(
      a, (__m512i)Ints{8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31}, b);
}

NNCLI_INLINE float sum_of(Floats v) { return _mm512_reduce_add_ps(v); }
NNCLI_INLINE float max_of(Floats v) { return _mm512_reduce_max_ps(v); }

NNCLI_INLINE bool any_of(Ints mask) { return _mm512_movepi32_mask((__m512i)mask); }

NNCLI_INLINE Ints widen(const uint8_t* from, int64_t count) {
  return (Ints)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count), from));
}

NNCLI_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints out[4]) {
  const __m512i ab_low = _mm512_unpacklo_epi8((__m512i)a, (__m512i)b);
  const __m512i ab_high = _mm512_unpackhi_epi8((__m512i)a, (__m512i)b);
  const __m512i cd_low = _mm512_unpacklo_epi8((__m512i)c, (__m512i)d);
  const __m512i cd_high = _mm512_unpackhi_epi8((__m512i)c, (__m512i)d);
  out[0] = (Ints)_mm512_unpacklo_epi16(ab_low, cd_low);
  out[1] = (Ints)_mm512_unpackhi_epi16(ab_low, cd_low);
  out[2] = (Ints)_mm512_unpacklo_epi16(ab_high, cd_high);
  out[3] = (Ints)_mm512_unpackhi_epi16(ab_high, cd_high);
}

NNCLI_INLINE Bytes narrow_interleaved(Ints a, Ints b, Ints c, Ints d, int offset) {
  const __m512i shift = _mm512_set1_epi16(offset);
  return (Bytes)_mm512_packus_epi16(
      _mm512_adds_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b), shift),
      _mm512_adds_epi16(_mm512_packs_epi32((__m512i)c, (__m512i)d), shift));
}

NNCLI_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d, int offset) {
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (Bytes)_mm512_permutexvar_epi32((__m512i)order,
                                         (__m512i)narrow_interleaved(a, b, c, d, offset));
}

// A shuffle looks up 16 entries, and gives 0 for an index whose top bit is set.
NNCLI_INLINE auto byte_table(const uint8_t* table) {
  return [=](Bytes v) {
    Bytes found{};
    NNCLI_UNROLL
    for (int part = 0; part < 16; ++part, v -= 16) {
      const __m512i entries = _mm512_broadcast_i32x4(load_as<__m128i>(table + 16 * part));
      found |=
          (Bytes)_mm512_shuffle_epi8(entries, _mm512_adds_epu8((__m512i)v, _mm512_set1_epi8(0x70)));
    }
    return found;
  };
}

}  // namespace NNCLI_ISA

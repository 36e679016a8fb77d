// Defines the primitives for AVX2 with FMA, except the 8-bit products. portable.h describes each.
#pragma once

#include <immintrin.h>

#define NNCLI_VECTOR_BYTES 32
#include "types.h"

namespace NNCLI_ISA {

constexpr int kRegisters = 16;
constexpr bool kFusedMultiplyAdd = true;

NNCLI_INLINE Floats load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  return _mm256_maskload_ps(from, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
}

NNCLI_INLINE Bytes load(const uint8_t* from, int64_t count) {
  if (count >= kBytes) return load(from);
  Bytes v{};
  copy_short(&v, from, count);
  return v;
}

// This avoids a masked store, which is slow on AMD processors.
template <class T, class V>
NNCLI_INLINE void store(T* to, V v, int64_t count) {
  if (count * sizeof(T) >= kBytes) return store(to, v);
  const V spilled = v;
  copy_short(to, &spilled, count * sizeof(T));
}

NNCLI_INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
NNCLI_INLINE Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }

NNCLI_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
NNCLI_INLINE Floats sqrt(Floats v) { return _mm256_sqrt_ps(v); }
NNCLI_INLINE Ints round_to_ints(Floats v) { return (Ints)_mm256_cvtps_epi32(v); }

NNCLI_INLINE Floats zip_low(Floats a, Floats b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
NNCLI_INLINE Floats zip_high(Floats a, Floats b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

template <class V, class Combine>
NNCLI_INLINE auto fold(V v, Combine combine) {
  v = combine(v, (V)_mm256_permute2f128_ps((__m256)v, (__m256)v, 1));
  v = combine(v, (V)_mm256_permute_ps((__m256)v, 0x4E));
  return combine(v, (V)_mm256_permute_ps((__m256)v, 0xB1))[0];
}
NNCLI_INLINE float sum_of(Floats v) {
  return fold(v, [](Floats a, Floats b) { return a + b; });
}
NNCLI_INLINE float max_of(Floats v) {
  return fold(v, [](Floats a, Floats b) { return greater(a, b); });
}

NNCLI_INLINE bool any_of(Ints mask) { return _mm256_movemask_ps((__m256)mask); }

NNCLI_INLINE Ints widen(const uint8_t* from, int64_t count) {
  int64_t bytes = 0;
  if (count >= kLanes)
    bytes = load_as<int64_t>(from);
  else
    copy_short(&bytes, from, count & 7);
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}

NNCLI_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints out[4]) {
  const __m256i ab_low = _mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
  const __m256i ab_high = _mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
  const __m256i cd_low = _mm256_unpacklo_epi8((__m256i)c, (__m256i)d);
  const __m256i cd_high = _mm256_unpackhi_epi8((__m256i)c, (__m256i)d);
  out[0] = (Ints)_mm256_unpacklo_epi16(ab_low, cd_low);
  out[1] = (Ints)_mm256_unpackhi_epi16(ab_low, cd_low);
  out[2] = (Ints)_mm256_unpacklo_epi16(ab_high, cd_high);
  out[3] = (Ints)_mm256_unpackhi_epi16(ab_high, cd_high);
}

NNCLI_INLINE Bytes narrow_interleaved(Ints a, Ints b, Ints c, Ints d, int offset) {
  const __m256i shift = _mm256_set1_epi16(offset);
  return (Bytes)_mm256_packus_epi16(
      _mm256_adds_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), shift),
      _mm256_adds_epi16(_mm256_packs_epi32((__m256i)c, (__m256i)d), shift));
}

NNCLI_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d, int offset) {
  return (Bytes)_mm256_permutevar8x32_epi32((__m256i)narrow_interleaved(a, b, c, d, offset),
                                            (__m256i)Ints{0, 4, 1, 5, 2, 6, 3, 7});
}

// A shuffle looks up 16 entries by the low bits, and gives 0 for an index whose top bit is set.
// The three bits between then choose among the results.
NNCLI_INLINE auto byte_table(const uint8_t* table) {
  return [=](Bytes v) {
    const auto look_up = [=](int part, Bytes index) NNCLI_INLINE_LAMBDA {
      const __m256i entries = _mm256_broadcastsi128_si256(load_as<__m128i>(table + 16 * part));
      return _mm256_shuffle_epi8(entries, (__m256i)index);
    };
    __m256i found[8];
    NNCLI_UNROLL
    for (int i = 0; i < 8; ++i) found[i] = look_up(i, v) | look_up(i + 8, v ^ 0x80);
    NNCLI_UNROLL
    for (int round = 1; round <= 3; ++round) {
      const __m256i is_upper = _mm256_slli_epi16((__m256i)v, round);
      NNCLI_UNROLL
      for (int i = 0; i < 8 >> round; ++i)
        found[i] = _mm256_blendv_epi8(found[i], found[i + (8 >> round)], is_upper);
    }
    return (Bytes)found[0];
  };
}

}  // namespace NNCLI_ISA

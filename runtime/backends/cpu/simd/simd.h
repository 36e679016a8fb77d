// Includes the instruction set that is being compiled for, and builds helpers on its primitives.
//
// Kernels include only this, so each is written once for every vector width.
#pragma once

#include NNCLI_ISA_HEADER

namespace NNCLI_ISA {

#ifdef NNCLI_HAS_SAFE_QUADS
constexpr bool kHasSafeQuads = true;
#else
constexpr bool kHasSafeQuads = false;
Ints dot_safe_quads(Ints, Ints, Ints);  // It is only named, in code that is discarded.
#endif

// These skip a NaN in `x`. Arm's own instructions would keep it, so there they compare and select.
#ifdef __aarch64__
NNCLI_INLINE Floats lesser_number(Floats x, Floats least) { return x < least ? x : least; }
NNCLI_INLINE Floats greater_number(Floats x, Floats most) { return x > most ? x : most; }
#else
NNCLI_INLINE Floats lesser_number(Floats x, Floats least) { return lesser(x, least); }
NNCLI_INLINE Floats greater_number(Floats x, Floats most) { return greater(x, most); }
#endif

NNCLI_INLINE Floats clamp(Floats x, Floats low, Floats high) {
  return lesser(high, greater(low, x));
}
NNCLI_INLINE Floats clamp(Floats x, float low, float high) {
  return clamp(x, splat(low), splat(high));
}
NNCLI_INLINE Floats abs(Floats x) { return (Floats)((Ints)x & 0x7FFFFFFF); }
NNCLI_INLINE Floats with_sign_of(Floats magnitude, Floats x) {
  return (Floats)((Ints)magnitude | ((Ints)x & ~0x7FFFFFFF));
}

// Returns `v` in the first `count` lanes, and `rest` in the others.
NNCLI_INLINE Floats first_lanes(Floats v, int64_t count, float rest) {
  Ints lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane < int32_t(lesser<int64_t>(count, kLanes)) ? v : splat(rest);
}

NNCLI_INLINE void transpose(Floats (&rows)[kLanes]) {
  NNCLI_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Floats zipped[kLanes];
    NNCLI_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = zip_low(rows[i], rows[i + kLanes / 2]);
      zipped[2 * i + 1] = zip_high(rows[i], rows[i + kLanes / 2]);
    }
    NNCLI_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

// Returns a vector whose lane i is the sum of vector i.
NNCLI_INLINE Floats sums_of(Floats (&v)[kLanes]) {
#if NNCLI_VECTOR_BYTES == 32  // On AVX2 a zip crosses the halves, at twice the cost.
  const Floats low = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  const Floats high = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
  return _mm256_blend_ps(low, high, 0xF0) + _mm256_permute2f128_ps(low, high, 0x21);
#else
  NNCLI_UNROLL
  for (int half = kLanes / 2; half; half /= 2) {
    NNCLI_UNROLL
    for (int i = 0; i < half; ++i) v[i] = zip_low(v[i], v[i + half]) + zip_high(v[i], v[i + half]);
  }
  return v[0];
#endif
}

// Calls body(start, count) for each vector of `size` elements. In all but the last call `count`
// is the constant `Step`, so partial loads and stores there compile to whole ones.
template <int Step = kLanes, class Body>
NNCLI_INLINE void for_vectors(int64_t size, Body body) {
  int64_t at = 0;
  for (; at + Step <= size; at += Step) body(at, int64_t(Step));
  if (at < size) body(at, size - at);
}

// Computes to = function(from), four vectors at a time. Returns how many elements that covers.
template <class Function>
NNCLI_INLINE int64_t for_batches(float* to, const float* from, int64_t size, Function function) {
  int64_t at = 0;
  for (; at + 4 * kLanes <= size; at += 4 * kLanes) {
    Floats values[4];
    NNCLI_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = function(load(from + at + i * kLanes));
    NNCLI_UNROLL
    for (int i = 0; i < 4; ++i) store(to + at + i * kLanes, values[i]);
  }
  return at;
}

// Copies between buffers that do not overlap. The last vector overlaps the one before, since a
// partial one is slow without AVX-512.
NNCLI_INLINE void copy_bytes(uint8_t* to, const uint8_t* from, int64_t size) {
  if (size >= kBytes) {
    for (int64_t at = 0; at < size - kBytes; at += kBytes) store(to + at, load(from + at));
    store(to + size - kBytes, load(from + size - kBytes));
  } else if (size > 0) {
    kBytes == 64 ? store(to, load(from, size), size) : copy_short(to, from, size);
  }
}

NNCLI_INLINE void fill_bytes(uint8_t* to, uint8_t value, int64_t size) {
  for_vectors<kBytes>(size, [=](int64_t at, int64_t n) { store(to + at, splat(value), n); });
}

}  // namespace NNCLI_ISA

// Defines the primitives for any processor, through the compiler's own vector extensions.
//
// This header states the contract that the others meet with intrinsics.
#pragma once

#define NNCLI_VECTOR_BYTES 16
#include "types.h"

namespace NNCLI_ISA {

constexpr int kRegisters = 16;
constexpr bool kFusedMultiplyAdd = false;

// Partial loads and stores touch only the first `count` elements, and load zeros for the rest.
// `count` is positive, and may exceed a vector.
template <class T>
NNCLI_INLINE auto load(const T* from, int64_t count) {
  decltype(load(from)) v{};
  if (count * sizeof(T) >= kBytes) return load(from);
  copy_short(&v, from, count * sizeof(T));
  return v;
}

template <class T, class V>
NNCLI_INLINE void store(T* to, V v, int64_t count) {
  if (count * sizeof(T) >= kBytes) return store(to, v);
  copy_short(to, &v, count * sizeof(T));
}

NNCLI_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

NNCLI_INLINE Floats sqrt(Floats v) {
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
}

// Rounds to nearest, with ties to even. A value below -2^22 may give any result as low.
NNCLI_INLINE Ints round_to_ints(Floats v) {
  // Adding 1.5 * 2^23 leaves the integer in the low bits.
  const Floats magic = splat(12582912.0f);
  return (Ints)(greater(v, splat(-4194304.0f)) + magic) - (Ints)magic;
}

// These interleave the first halves of two vectors, and the second halves.
NNCLI_INLINE Floats zip_low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
NNCLI_INLINE Floats zip_high(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }

NNCLI_INLINE float sum_of(Floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
NNCLI_INLINE float max_of(Floats v) { return greater(greater(v[0], v[1]), greater(v[2], v[3])); }

NNCLI_INLINE bool any_of(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

// Loads up to kLanes bytes, and zero-extends each into a lane.
NNCLI_INLINE Ints widen(const uint8_t* from, int64_t count) {
  Ints v{};
  for (int i = 0; i < kLanes && i < count; ++i) v[i] = from[i];
  return v;
}

// Each lane of out[j] holds one byte of a, b, c and d. Within every 16 bytes, byte 4j + i goes
// to lane i of out[j].
NNCLI_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints out[4]) {
  NNCLI_UNROLL
  for (int j = 0; j < 4; ++j) {
    const int i = 4 * j;
    out[j] =
        (Ints)Bytes{a[i],     b[i],     c[i],     d[i],     a[i + 1], b[i + 1], c[i + 1], d[i + 1],
                    a[i + 2], b[i + 2], c[i + 2], d[i + 2], a[i + 3], b[i + 3], c[i + 3], d[i + 3]};
  }
}

// Adds an offset and saturates to bytes, undoing the order that `interleave` made.
NNCLI_INLINE Bytes narrow_interleaved(Ints a, Ints b, Ints c, Ints d, int offset) {
  const Ints parts[4] = {a, b, c, d};
  Bytes out;
  NNCLI_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Ints part = lesser(greater(parts[j] + offset, Ints{}), splat(255));
    for (int i = 0; i < 4; ++i) out[4 * j + i] = part[i];
  }
  return out;
}

// Does the same, but with a's lanes first, then b's, c's and d's.
NNCLI_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d, int offset) {
  return narrow_interleaved(a, b, c, d, offset);
}

// Returns a function that replaces each byte with its entry in a table of 256.
NNCLI_INLINE auto byte_table(const uint8_t* table) {
  return [=](Bytes v) {
    for (int i = 0; i < kBytes; ++i) v[i] = table[v[i]];
    return v;
  };
}

// Adds to each lane the products of its two 16-bit halves, which hold a uint8 in `x` and an int8 in
// `w`. pairs.h builds the 8-bit dot product from this.
NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  typedef int16_t Shorts __attribute__((vector_size(kBytes)));
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  const Ints products = (Ints)((Shorts)x * (Shorts)w);
  return (Ints)((Words)sums + (Words)(((Ints)((Words)products << 16) >> 16) + (products >> 16)));
}

// Adds each lane's four products of a uint4 and an int8. On a set without an 8-bit dot product, a
// lane holds two 16-bit accumulators.
NNCLI_INLINE Ints dot_nibbles(Ints halves, Ints w, Ints x) {
  typedef int16_t Shorts __attribute__((vector_size(kBytes)));
  typedef uint16_t Unsigned __attribute__((vector_size(kBytes)));
  const Shorts a = (Shorts)w, b = (Shorts)x;
  return (Ints)((Shorts)halves + (a & 15) * ((Shorts)((Unsigned)b << 8) >> 8) +
                (a >> 8) * (b >> 8));
}

}  // namespace NNCLI_ISA

#include "pairs.h"

// AVX-512 with byte dot products.
#pragma once

#include "avx512_common.h"

namespace NNCLI_ISA {

constexpr int kByteShift = 0;

using Quads = Ints;
using WeightQuads = Ints;

NNCLI_INLINE Quads as_quads(Ints bytes) { return bytes; }
NNCLI_INLINE WeightQuads unit_weights() { return splat(0x01010101); }

// Assembly, because GCC copies the accumulator before and after the intrinsic.
NNCLI_INLINE Ints dot(Ints sums, Quads x, WeightQuads w) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
  return sums;
}

constexpr int kTermsInLane = 4;
NNCLI_INLINE Ints multiply_add(Ints sums, Ints x, Ints w) { return dot(sums, x, w); }

}  // namespace NNCLI_ISA

#include "quads.h"

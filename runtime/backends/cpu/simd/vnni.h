// Defines the 8-bit products for x86 with VNNI, in either vector width.
#pragma once

namespace NNCLI_ISA {

constexpr int kByteShift = 0;

using Quads = Ints;
using WeightQuads = Ints;

NNCLI_INLINE Quads as_quads(Ints bytes) { return bytes; }
NNCLI_INLINE WeightQuads unit_weights() { return splat(0x01010101); }

// This is assembly, because GCC copies the accumulator before and after the intrinsic.
NNCLI_INLINE Ints dot(Ints sums, Quads x, WeightQuads w) {
#if NNCLI_VECTOR_BYTES == 32  // Without {vex}, the assembler picks AVX-512's encoding.
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
#endif
  return sums;
}

NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
#if NNCLI_VECTOR_BYTES == 32
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w));
#else
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
#endif
  return sums;
}

constexpr int kTermsInLane = 4;
NNCLI_INLINE Ints multiply_add(Ints sums, Ints x, Ints w) { return dot(sums, x, w); }

}  // namespace NNCLI_ISA

#include "quads.h"

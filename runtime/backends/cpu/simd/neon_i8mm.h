// Defines the 8-bit products for Arm with the i8mm extension, which multiplies uint8 by int8.
#pragma once

#include "neon_common.h"

namespace NNCLI_ISA {

constexpr int kByteShift = 0;

using Quads = Ints;
using WeightQuads = Ints;

NNCLI_INLINE Quads as_quads(Ints bytes) { return bytes; }
NNCLI_INLINE WeightQuads unit_weights() { return splat(0x01010101); }

NNCLI_INLINE Ints dot(Ints sums, Quads x, WeightQuads w) {
  return vusdotq_s32(sums, (uint8x16_t)x, (int8x16_t)w);
}

// The halves of `x` hold eight values from each of two rows, and those of `w` from two columns. The
// accumulators are a 2x2 block, row by row.
constexpr int kTermsInLane = 8;
NNCLI_INLINE Ints multiply_add(Ints sums, Ints x, Ints w) {
  return vusmmlaq_s32(sums, (uint8x16_t)x, (int8x16_t)w);
}

}  // namespace NNCLI_ISA

#include "quads.h"

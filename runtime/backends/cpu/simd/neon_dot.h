// Defines the 8-bit products for Arm with the dot product extension. That multiplies int8 by int8,
// so the input's top bit is flipped as it is loaded, and the bias makes up for that.
#pragma once

#include "neon_common.h"

namespace NNCLI_ISA {

constexpr int kByteShift = 128;

using Quads = Ints;
using WeightQuads = Ints;

NNCLI_INLINE Quads as_quads(Ints bytes) { return (Quads)((Bytes)bytes ^ 128); }
NNCLI_INLINE WeightQuads unit_weights() { return splat(0x01010101); }

NNCLI_INLINE Ints dot(Ints sums, Quads x, WeightQuads w) {
  return vdotq_s32(sums, (int8x16_t)x, (int8x16_t)w);
}

constexpr int kTermsInLane = 4;
NNCLI_INLINE Ints multiply_add(Ints sums, Quads x, Ints w) { return dot(sums, x, w); }

template <int Lane>
NNCLI_INLINE Ints multiply_add_lane(Ints sums, Quads x, Ints w) {
  return dot_by_lane<Lane>(sums, x, w);
}

}  // namespace NNCLI_ISA

#include "quads.h"

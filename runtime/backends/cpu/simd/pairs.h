// Emulates the 8-bit dot product for an instruction set that has only `dot_pairs`.
//
// A quad is the four 8-bit values in a lane, unsigned for the input and signed for the weights.
// Here it is widened to two vectors of 16-bit numbers: its even values, and its odd ones.
#pragma once

namespace NNCLI_ISA {

// The products subtract this from each input value.
constexpr int kByteShift = 0;

struct Quads {
  Ints even, odd;
};
using WeightQuads = Quads;

NNCLI_INLINE Quads as_quads(Ints bytes) {
  typedef uint16_t Halves __attribute__((vector_size(kBytes)));
  return {bytes & 0x00FF00FF, (Ints)((Halves)bytes >> 8)};
}

NNCLI_INLINE WeightQuads unit_weights() { return {splat(0x00010001), splat(0x00010001)}; }

NNCLI_INLINE Ints dot(Ints sums, Quads x, WeightQuads w) {
  return dot_pairs(dot_pairs(sums, x.even, w.even), x.odd, w.odd);
}

// This is a GEMM's inner instruction, whose input has been widened beforehand.
constexpr int kTermsInLane = 2;
NNCLI_INLINE Ints multiply_add(Ints sums, Ints x, Ints w) { return dot_pairs(sums, x, w); }

// `dot_nibbles` accumulates in 16 bits, and so takes only this many terms. It begins from
// `start_nibbles`, and `end_nibbles` adds its result to the 32-bit accumulators.
constexpr int64_t kMostNibbleTerms = 32;
NNCLI_INLINE Ints start_nibbles(Ints) { return Ints{}; }
NNCLI_INLINE Ints end_nibbles(Ints sums, Ints halves) {
  return dot_pairs(sums, splat(0x00010001), halves);
}

}  // namespace NNCLI_ISA

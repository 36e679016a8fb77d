// Dot products of four unsigned by four signed bytes in each lane, for an instruction set that
// has only `dot_pairs`. A quad is held as 16-bit numbers: its even bytes, then its odd ones.
#pragma once

namespace NNCLI_ISA {

// What the products take off each input byte.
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

// The instruction of a matrix product, whose input has been widened ahead.
constexpr int kTermsInLane = 2;
NNCLI_INLINE Ints multiply_add(Ints sums, Ints x, Ints w) { return dot_pairs(sums, x, w); }

// What `dot_nibbles` starts from, how many terms it can take, and the sums after that.
constexpr int64_t kMostNibbleTerms = 32;
NNCLI_INLINE Ints start_nibbles(Ints) { return Ints{}; }
NNCLI_INLINE Ints end_nibbles(Ints sums, Ints halves) {
  return dot_pairs(sums, splat(0x00010001), halves);
}

}  // namespace NNCLI_ISA

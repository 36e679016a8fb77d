// For an instruction set with a byte dot product: as pairs.h says, but 32-bit sums need no care.
#pragma once

namespace NNCLI_ISA {

constexpr int64_t kMostNibbleTerms = INT32_MAX;
NNCLI_INLINE Ints start_nibbles(Ints sums) { return sums; }
NNCLI_INLINE Ints dot_nibbles(Ints sums, Ints w, Ints x) { return dot(sums, w, x); }
NNCLI_INLINE Ints end_nibbles(Ints, Ints sums) { return sums; }

}  // namespace NNCLI_ISA

// Defines the 4-bit products for an instruction set with an 8-bit dot product. The functions are
// those of pairs.h, but here they accumulate in 32 bits, and so need no limit on their terms.
#pragma once

namespace NNCLI_ISA {

constexpr int64_t kMostNibbleTerms = INT32_MAX;
NNCLI_INLINE Ints start_nibbles(Ints sums) { return sums; }
NNCLI_INLINE Ints dot_nibbles(Ints sums, Ints w, Ints x) { return dot(sums, w, x); }
NNCLI_INLINE Ints end_nibbles(Ints, Ints sums) { return sums; }

}  // namespace NNCLI_ISA

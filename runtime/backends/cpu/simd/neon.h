// Defines the 8-bit products for any 64-bit Arm processor, on operands widened to 16 bits.
#pragma once

#include "neon_common.h"

namespace NNCLI_ISA {

// The product of a uint8 and an int8 fits in 16 bits.
NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  return vpadalq_s16(sums, vmulq_s16((int16x8_t)x, (int16x8_t)w));
}

// Here no instruction waits for a product, which matters on cores that issue in order. A
// microkernel's rows share the shuffle. "x" is one of the 16 registers whose 16-bit lanes can be
// named.
template <int Lane>
NNCLI_INLINE Ints multiply_add_lane(Ints sums, Ints x, Ints w) {
  const Bytes even_then_odd = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  asm("smlal %0.4s, %1.4h, %2.h[%3]\n\tsmlal2 %0.4s, %1.8h, %2.h[%4]"
      : "+&w"(sums)
      : "w"(vqtbl1q_u8((Bytes)w, even_then_odd)), "x"(x), "n"(2 * Lane), "n"(2 * Lane + 1));
  return sums;
}

NNCLI_INLINE Ints dot_nibbles(Ints halves, Ints w, Ints x) {
  const int8x16_t a = (int8x16_t)w, b = (int8x16_t)x;
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  return (Ints)vaddq_s16((int16x8_t)halves, pairs);
}

}  // namespace NNCLI_ISA

#include "pairs.h"

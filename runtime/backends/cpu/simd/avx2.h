// Defines the 8-bit products for AVX2 without VNNI, which has no 8-bit dot product.
#pragma once

#include "avx2_common.h"

namespace NNCLI_ISA {

// vpmaddubsw can saturate, so this multiplies operands that were widened to 16 bits. It is
// assembly, because GCC would compute all of a microkernel's products first, and spill them.
NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(x), "xm"(w));
  return sums;
}

// Multiplies four inputs by four weights that formats/saturation.py has made safe from saturation.
// The ones stay in memory, since a microkernel has no register to spare for them.
#define NNCLI_HAS_SAFE_QUADS
inline constexpr Ints kPairsOfOnes = Ints{} + 0x00010001;
NNCLI_INLINE Ints dot_safe_quads(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sums), "=&x"(products)
      : "x"(x), "xm"(w), "m"(kPairsOfOnes));
  return sums;
}

NNCLI_INLINE Ints dot_nibbles(Ints halves, Ints w, Ints x) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
      : "+x"(halves), "=&x"(products)
      : "x"(w), "x"(x));
  return halves;
}

}  // namespace NNCLI_ISA

#include "pairs.h"

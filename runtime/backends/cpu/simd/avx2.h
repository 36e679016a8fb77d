// AVX2 without byte dot products.
#pragma once

#include "avx2_common.h"

namespace NNCLI_ISA {

// The byte multiply-add can saturate, so these products are of 16-bit numbers. The sum is assembly,
// because GCC would compute all of a tile's products first, and spill them.
NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(x), "xm"(w));
  return sums;
}

// Four bytes by four weights that formats/saturation.py made safe. The ones stay in memory, since a
// tile has no register for them.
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

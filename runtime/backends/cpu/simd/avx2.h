// AVX2 without byte dot products.
#pragma once

#include "avx2_common.h"

namespace NNCLI_ISA {

// The byte multiply-add saturates, so the products are of 16-bit numbers. The sum is assembly,
// because GCC would compute all of a tile's products first, and spill them.
NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(x), "xm"(w));
  return sums;
}

// Two signed bytes to a lane, as 16-bit numbers.
#define NNCLI_WIDENS_WEIGHTS
NNCLI_INLINE Ints widen_pairs(const void* from) {
  return (Ints)_mm256_cvtepi8_epi16(load_as<__m128i>(from));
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

// Defines the 8-bit products for AVX-512 without VNNI. avx2.h says why they are written so.
#pragma once

#include "avx512_common.h"

namespace NNCLI_ISA {

NNCLI_INLINE Ints dot_pairs(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(x), "vm"(w));
  return sums;
}

#define NNCLI_HAS_SAFE_QUADS
NNCLI_INLINE Ints dot_safe_quads(Ints sums, Ints x, Ints w) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sums), "=&v"(products)
      : "v"(x), "v"(w), "v"(splat(0x00010001)));
  return sums;
}

NNCLI_INLINE Ints dot_nibbles(Ints halves, Ints w, Ints x) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
      : "+v"(halves), "=&v"(products)
      : "v"(w), "v"(x));
  return halves;
}

}  // namespace NNCLI_ISA

#include "pairs.h"

// Widens float16 as it is loaded, for the kernels that are bound by the speed of memory.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

// Loads kLanes float16 values.
NNCLI_INLINE Floats load_float16(const void* from) {
#if defined(__x86_64__) && NNCLI_VECTOR_BYTES == 64
  return _mm512_cvtph_ps(load_as<__m256i>(from));
#elif defined(__x86_64__) && NNCLI_VECTOR_BYTES == 32
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(NNCLI_MULTIPLIES_BY_LANE)
  return vcvt_f32_f16(load_as<float16x4_t>(from));
#else
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  typedef uint16_t Halves __attribute__((vector_size(kBytes / 2)));
  const Words bits = __builtin_convertvector(load_as<Halves>(from), Words),
              magnitude = bits & 0x7FFF;
  const Words not_finite = (Words)((Ints)magnitude >= 0x7C00) & 112 << 23;
  const Floats normal = (Floats)((magnitude << 13) + (112 << 23) + not_finite);
  const Floats subnormal = to_floats((Ints)magnitude) * 0x1p-24f;
  return (Floats)((Words)((Ints)magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
#endif
}

}  // namespace NNCLI_ISA

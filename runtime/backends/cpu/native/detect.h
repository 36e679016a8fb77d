// Finds which of the compiled instruction sets this processor runs.
//
// One build holds the kernels for every set of its architecture, and chooses among them at run
// time.
#pragma once

#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "../kernels/step.h"
#include "system.h"

#define NNCLI_DECLARE_SET(name)                       \
  namespace name {                                    \
  extern const nncli::InstructionSet kInstructionSet; \
  }

NNCLI_DECLARE_SET(portable)
NNCLI_DECLARE_SET(avx2)
NNCLI_DECLARE_SET(avx_vnni)
NNCLI_DECLARE_SET(avx512)
NNCLI_DECLARE_SET(avx512_vnni)
NNCLI_DECLARE_SET(neon)
NNCLI_DECLARE_SET(neon_dot)
NNCLI_DECLARE_SET(neon_i8mm)

namespace nncli {

#if defined(__aarch64__) && defined(__linux__)
// The bits are HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
inline bool has_dot_product() { return getauxval(AT_HWCAP) >> 20 & 1; }
inline bool has_i8mm() { return getauxval(AT_HWCAP2) >> 13 & 1; }
inline bool has_bfloats() { return getauxval(AT_HWCAP2) >> 14 & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
inline bool has_dot_product() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
inline bool has_i8mm() { return has_feature("hw.optional.arm.FEAT_I8MM"); }
inline bool has_bfloats() { return has_feature("hw.optional.arm.FEAT_BF16"); }
#elif !defined(__x86_64__)
inline bool has_dot_product() { return false; }
inline bool has_i8mm() { return false; }
inline bool has_bfloats() { return false; }
#endif

#ifdef __x86_64__
// CPUID is read directly, since __builtin_cpu_supports needs a library that Clang does not link on
// Windows.
struct Cpuid {
  unsigned a = 0, b = 0, c = 0, d = 0;
  Cpuid(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
};

inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Returns XCR0, whose bits say which registers the system saves for each thread.
inline unsigned saved_registers() {
  unsigned low = 0, high;
  if (Cpuid(1, 0).c & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

inline bool has_avx2() {
  return has_all(saved_registers(), 0x6) && has_all(Cpuid(1, 0).c, bit_AVX | bit_FMA | bit_F16C) &&
         has_all(Cpuid(7, 0).b, bit_AVX2 | bit_BMI2);
}

inline bool has_avx512() {
#ifdef __APPLE__  // macOS saves those registers only once a thread has used them.
  const bool is_saved = has_feature("hw.optional.avx512f");
#else
  const bool is_saved = has_all(saved_registers(), 0xe6);
#endif
  return is_saved && has_avx2() &&
         has_all(Cpuid(7, 0).b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

inline bool has_avx512_vnni() { return has_avx512() && Cpuid(7, 0).c & bit_AVX512VNNI; }
// Older compilers have no names for these bits.
inline bool has_avx_vnni() { return has_avx2() && Cpuid(7, 1).a >> 4 & 1; }
inline bool has_bfloats() { return Cpuid(7, 1).a >> 5 & 1; }

// Returns whether 512-bit additions run beside multiply-adds at full width, as on the server and
// desktop models of AMD's Zen 5. They are told by number, since hypervisors hide the bit that gives
// the width.
inline bool has_spare_adders() {
  const unsigned signature = Cpuid(1, 0).a;
  const unsigned family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF);
  const unsigned series = signature >> 16 & 0xF;
  return Cpuid(0, 0).b == signature_AMD_ebx && family == 0x1A && (series < 2 || series == 4);
}
#else
inline bool has_spare_adders() { return false; }
#endif

// Returns the sets that this processor runs, fastest first.
inline std::vector<const InstructionSet*> usable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#if defined(__x86_64__)
  if (has_avx512_vnni()) sets.push_back(&avx512_vnni::kInstructionSet);
  if (has_avx512()) sets.push_back(&avx512::kInstructionSet);
  if (has_avx_vnni()) sets.push_back(&avx_vnni::kInstructionSet);
  if (has_avx2()) sets.push_back(&avx2::kInstructionSet);
#elif defined(__aarch64__)
  if (has_dot_product() && has_i8mm()) sets.push_back(&neon_i8mm::kInstructionSet);
  if (has_dot_product()) sets.push_back(&neon_dot::kInstructionSet);
  sets.push_back(&neon::kInstructionSet);
#endif
  sets.push_back(&portable::kInstructionSet);
  return sets;
}

}  // namespace nncli

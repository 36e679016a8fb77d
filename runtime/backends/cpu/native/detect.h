// Which of the compiled instruction sets this processor runs.
#pragma once

#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "../kernels/step.h"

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
inline bool has_feature(const char* name) {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present;
}
inline bool has_dot_product() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
inline bool has_i8mm() { return has_feature("hw.optional.arm.FEAT_I8MM"); }
inline bool has_bfloats() { return has_feature("hw.optional.arm.FEAT_BF16"); }
#elif !defined(__x86_64__)
inline bool has_dot_product() { return false; }
inline bool has_i8mm() { return false; }
inline bool has_bfloats() { return false; }
#endif

#ifdef __x86_64__
inline bool has_half_conversions() {
  unsigned a, b, features = 0, d;
  return __get_cpuid(1, &a, &b, &features, &d) && features & bit_F16C;
}

// Older compilers have no names for these bits.
inline bool has_extension(int bit) {
  unsigned features = 0, b, c, d;
  return __get_cpuid_count(7, 1, &features, &b, &c, &d) && features >> bit & 1;
}
inline bool has_avx_vnni() { return has_extension(4); }
inline bool has_bfloats() { return has_extension(5); }
#endif

// The fastest comes first.
inline std::vector<const InstructionSet*> usable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        has_half_conversions() && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni"))
    sets.push_back(&avx512_vnni::kInstructionSet);
  if (has_avx512) sets.push_back(&avx512::kInstructionSet);
  if (has_avx2 && has_avx_vnni()) sets.push_back(&avx_vnni::kInstructionSet);
  if (has_avx2) sets.push_back(&avx2::kInstructionSet);
#elif defined(__aarch64__)
  if (has_dot_product() && has_i8mm()) sets.push_back(&neon_i8mm::kInstructionSet);
  if (has_dot_product()) sets.push_back(&neon_dot::kInstructionSet);
  sets.push_back(&neon::kInstructionSet);
#endif
  sets.push_back(&portable::kInstructionSet);
  return sets;
}

}  // namespace nncli

// Defines the primitives that the three 64-bit Arm sets share, which is all but the 8-bit products.
// portable.h describes each.
#pragma once

#include <arm_neon.h>

#define NNCLI_VECTOR_BYTES 16
#define NNCLI_MULTIPLIES_BY_LANE
#include "types.h"

namespace NNCLI_ISA {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

NNCLI_INLINE Floats load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

NNCLI_INLINE Bytes load(const uint8_t* from, int64_t count) {
  if (count >= kBytes) return load(from);
  Bytes v{};
  copy_short(&v, from, count);
  return v;
}

// This stores in pieces from registers, since a copy through the stack would spill all of a
// microkernel's accumulators.
template <class T, class V>
NNCLI_INLINE void store(T* to, V v, int64_t count) {
  const int64_t size = count * sizeof(T);
  if (size >= kBytes) return store(to, v);
  auto* target = reinterpret_cast<char*>(to);
  uint64_t piece = vgetq_lane_u64((uint64x2_t)v, 0);
  if (size & 8) std::memcpy(target, &piece, 8), target += 8, piece = ((uint64x2_t)v)[1];
  if (size & 4) std::memcpy(target, &piece, 4), target += 4, piece >>= 32;
  if (size & 2) std::memcpy(target, &piece, 2), target += 2, piece >>= 16;
  if (size & 1) std::memcpy(target, &piece, 1);
}

// These keep a NaN in either operand.
NNCLI_INLINE Floats lesser(Floats a, Floats b) { return vminq_f32(a, b); }
NNCLI_INLINE Floats greater(Floats a, Floats b) { return vmaxq_f32(a, b); }

NNCLI_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
NNCLI_INLINE Floats sqrt(Floats v) { return vsqrtq_f32(v); }
NNCLI_INLINE Ints round_to_ints(Floats v) { return vcvtnq_s32_f32(v); }

// Does one k-step of a GEMM, with one lane of `x` broadcast to all.
template <int Lane>
NNCLI_INLINE Floats multiply_add_lane(Floats sums, Floats x, Floats w) {
  return vfmaq_laneq_f32(sums, w, x, Lane);
}

// Adds the products of each lane's four int8 weights and one lane's four int8 inputs. This is
// assembly, because GCC copies some accumulators around the intrinsic. It is volatile, or Clang
// would load the weights of later k-steps early, and spill.
#ifdef __ARM_FEATURE_DOTPROD
#define NNCLI_HAS_DOT_BY_LANE
template <int Lane>
NNCLI_INLINE Ints dot_by_lane(Ints sums, Ints x, Ints w) {
  asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(w), "w"(x), "n"(Lane));
  return sums;
}
#endif

NNCLI_INLINE Floats zip_low(Floats a, Floats b) { return vzip1q_f32(a, b); }
NNCLI_INLINE Floats zip_high(Floats a, Floats b) { return vzip2q_f32(a, b); }

NNCLI_INLINE float sum_of(Floats v) { return vaddvq_f32(v); }
NNCLI_INLINE float max_of(Floats v) { return vmaxvq_f32(v); }

NNCLI_INLINE bool any_of(Ints mask) { return vmaxvq_u32((uint32x4_t)mask); }

NNCLI_INLINE Ints widen(const uint8_t* from, int64_t count) {
  uint32_t bytes = 0;
  if (count >= kLanes)
    bytes = load_as<uint32_t>(from);
  else
    copy_short(&bytes, from, count & 3);
  return (Ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

NNCLI_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints out[4]) {
  const auto ab_low = (uint16x8_t)vzip1q_u8(a, b), ab_high = (uint16x8_t)vzip2q_u8(a, b);
  const auto cd_low = (uint16x8_t)vzip1q_u8(c, d), cd_high = (uint16x8_t)vzip2q_u8(c, d);
  out[0] = (Ints)vzip1q_u16(ab_low, cd_low);
  out[1] = (Ints)vzip2q_u16(ab_low, cd_low);
  out[2] = (Ints)vzip1q_u16(ab_high, cd_high);
  out[3] = (Ints)vzip2q_u16(ab_high, cd_high);
}

NNCLI_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d, int offset) {
  const int16x8_t shift = vdupq_n_s16(offset);
  const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), shift);
  const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), shift);
  return vqmovun_high_s16(vqmovun_s16(low), high);
}

NNCLI_INLINE Bytes narrow_interleaved(Ints a, Ints b, Ints c, Ints d, int offset) {
  return narrow(a, b, c, d, offset);
}

// One instruction looks up 64 entries, and leaves a byte as it is if its index is beyond them.
NNCLI_INLINE auto byte_table(const uint8_t* table) {
  const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64),
                     third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
  return [=](Bytes v) -> Bytes {
    const Bytes low = vqtbx4q_u8(vqtbl4q_u8(first, v), second, v - 64);
    return vqtbx4q_u8(vqtbx4q_u8(low, third, v - 128), fourth, v - 192);
  };
}

}  // namespace NNCLI_ISA

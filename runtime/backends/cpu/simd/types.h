// Defines the vector types, and the operations that are the same on every instruction set.
//
// They are the vector extensions of GCC and Clang, NNCLI_VECTOR_BYTES wide, so the usual operators
// work on them.
#pragma once

#include <cstdint>
#include <cstring>

#define NNCLI_INLINE inline __attribute__((always_inline))
#define NNCLI_INLINE_LAMBDA __attribute__((always_inline))
#define NNCLI_UNROLL _Pragma("GCC unroll 16")

// Keeps the compiler from loading a value again for each instruction that uses it.
#ifdef __x86_64__
#define NNCLI_IN_REGISTER(value) asm volatile("" : "+v"(value))
#elif defined(__aarch64__)
#define NNCLI_IN_REGISTER(value) asm volatile("" : "+w"(value))
#else
#define NNCLI_IN_REGISTER(value)
#endif

namespace NNCLI_ISA {

constexpr int kBytes = NNCLI_VECTOR_BYTES;
constexpr int kLanes = kBytes / 4;

typedef float Floats __attribute__((vector_size(kBytes)));
typedef int32_t Ints __attribute__((vector_size(kBytes)));
typedef uint8_t Bytes __attribute__((vector_size(kBytes)));

// These replace std::min and std::max, whose copies the linker would merge across instruction sets.
// A NaN in the second operand is kept. For Floats, one in the first is kept on some sets only.
template <class T>
NNCLI_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
NNCLI_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

template <class V>
NNCLI_INLINE V load_as(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

NNCLI_INLINE Floats load(const float* from) { return load_as<Floats>(from); }
NNCLI_INLINE Ints load(const int32_t* from) { return load_as<Ints>(from); }
NNCLI_INLINE Bytes load(const uint8_t* from) { return load_as<Bytes>(from); }

// Widens half a vector of bytes to 16-bit numbers. GCC would pass a wider result through the stack.
template <class Shorts>
NNCLI_INLINE Shorts load_widened(const void* from) {
  typedef uint8_t Half __attribute__((vector_size(kBytes / 2)));
  return __builtin_convertvector(load_as<Half>(from), Shorts);
}

// The float store is typed, so unlike memcpy it cannot alias the pointers and counts of a loop.
NNCLI_INLINE void store(float* to, Floats v) {
  typedef float Unaligned __attribute__((vector_size(kBytes), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = v;
}
NNCLI_INLINE void store(uint8_t* to, Bytes v) { std::memcpy(to, &v, sizeof v); }

NNCLI_INLINE Floats splat(float x) { return x - Floats{}; }
NNCLI_INLINE Ints splat(int32_t x) { return x - Ints{}; }
NNCLI_INLINE Bytes splat(uint8_t x) { return x - Bytes{}; }
NNCLI_INLINE Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }

// Copies fewer than 64 bytes without a call.
NNCLI_INLINE void copy_short(void* to, const void* from, int count) {
  auto* target = static_cast<char*>(to);
  auto* source = static_cast<const char*>(from);
  NNCLI_UNROLL
  for (int power = 5; power >= 0; --power) {
    const int piece = 1 << power;
    if (piece < kBytes && (count & piece)) {
      std::memcpy(target, source, piece);
      target += piece;
      source += piece;
    }
  }
}

}  // namespace NNCLI_ISA

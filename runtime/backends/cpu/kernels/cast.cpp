// Conversions between the types. The 16-bit floats convert only to and from float32.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE uint32_t bits_of(float x) { return __builtin_bit_cast(uint32_t, x); }
NNCLI_INLINE float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

NNCLI_INLINE float from_half(uint16_t half) {
  const uint32_t size = half & 0x7FFF, shifted = size << 13;
  const uint32_t normal = shifted + (size >= 0x7C00 ? 224u << 23 : 112u << 23);
  const uint32_t small = bits_of(float(int32_t(size)) * 0x1p-24f);
  return float_of((size < 0x400 ? small : normal) | uint32_t(half & 0x8000) << 16);
}

NNCLI_INLINE uint16_t to_half(float x) {
  const uint32_t size = bits_of(x) & 0x7FFFFFFF;
  const uint32_t normal = (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  // Next to a half, float32 has the spacing of the smallest 16-bit floats.
  const uint32_t small = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const uint32_t finite = size < 113u << 23 ? small : lesser(normal, 0x7C00u);
  return (size > 0x7F800000 ? 0x7E00 : finite) | (bits_of(x) >> 16 & 0x8000);
}

NNCLI_INLINE uint16_t to_bfloat(float x) {
  const uint32_t bits = bits_of(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// A float that is out of range becomes the least number, as on x86.
template <class To, class From>
NNCLI_INLINE To whole(From x) {
  if constexpr (std::is_integral_v<From>) {
    return x;
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return x >= From(0x1p63) ? uint64_t(whole<int64_t>(x - From(0x1p63))) + (1ull << 63)
                             : whole<int64_t>(x);
  } else {
    using Wide =
        std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, uint32_t>, int64_t, int32_t>;
    constexpr From kEnd = sizeof(Wide) == 8 ? 0x1p63 : 0x1p31;
    return Wide((x >= -kEnd) & (x < kEnd) ? x : -kEnd);
  }
}

// read(stored) gives the value.
template <class Stored, class Read>
void cast_from(Type to, const Operands& on, Read read) {
  const auto write = [&](auto convert) {
    map_one<Stored>(on, [=](Stored x) { return convert(read(x)); });
  };
  constexpr bool kIsFloat = !std::is_integral_v<decltype(read(Stored()))>;
  switch (to) {
    case Type::BOOL: return write([](auto x) -> uint8_t { return x != 0; });
    case Type::INT8: return write([](auto x) -> uint8_t { return whole<uint8_t>(x) ^ 0x80; });
    case Type::UINT8: return write([](auto x) { return whole<uint8_t>(x); });
    case Type::INT16:
    case Type::UINT16: return write([](auto x) { return whole<uint16_t>(x); });
    case Type::UINT32:
      if constexpr (kIsFloat) return write([](auto x) { return whole<uint32_t>(x); });
      [[fallthrough]];
    case Type::INT32: return write([](auto x) { return whole<int32_t>(x); });
    case Type::UINT64:
      if constexpr (kIsFloat) return write([](auto x) { return whole<uint64_t>(x); });
      [[fallthrough]];
    case Type::INT64: return write([](auto x) { return whole<int64_t>(x); });
    case Type::FLOAT64: return write([](auto x) { return double(x); });
    default: return write([](auto x) { return float(x); });
  }
}

template <class T>
void cast_from(Type to, const Operands& on) {
  cast_from<T>(to, on, [](T x) { return x; });
}

// Only AVX-512 and Arm convert vectors of 64-bit integers, but most such numbers are small.
bool fit_in_32_bits(const Operands& on) {
  const auto* x = static_cast<const uint64_t*>(on.a);
  uint64_t bits = 0;
  for (int64_t i = 0; i < on.count; ++i) bits |= x[i] + (1u << 31);
  return !(bits >> 32);
}

// Where an instruction does it. Returns the elements that are left.
Operands convert_halves([[maybe_unused]] Type from, [[maybe_unused]] Type to, Operands on) {
#ifdef __F16C__
  const bool widens = from == Type::FLOAT16;
  for (; widens != (to == Type::FLOAT16) && on.count >= 8; on.count -= 8) {
    if (widens)
      _mm256_storeu_ps(static_cast<float*>(on.y), _mm256_cvtph_ps(load_as<__m128i>(on.a)));
    else
      _mm_storeu_si128(static_cast<__m128i*>(on.y), _mm256_cvtps_ph(load_as<__m256>(on.a), 0));
    on.a = static_cast<const char*>(on.a) + (widens ? 16 : 32);
    on.y = static_cast<char*>(on.y) + (widens ? 32 : 16);
  }
#endif
  return on;
}

}  // namespace

void cast(Type from, Type to, const Operands& all) {
  const Operands on = convert_halves(from, to, all);
  if (from == to) return void(std::memcpy(on.y, on.a, on.count * bytes_of(to)));
  if (to == Type::FLOAT16) return map_one<float>(on, [](float x) { return to_half(x); });
  if (to == Type::BFLOAT16) return map_one<float>(on, [](float x) { return to_bfloat(x); });
  if (kBytes == 32 && from == Type::INT64 && to == Type::FLOAT32 && fit_in_32_bits(on))
    return map_one<int64_t>(on, [](int64_t x) { return float(int32_t(x)); });
  switch (from) {
    case Type::FLOAT16: return map_one<uint16_t>(on, [](uint16_t x) { return from_half(x); });
    case Type::BFLOAT16: return map_one<uint16_t>(on, [](uint16_t x) { return uint32_t(x) << 16; });
    case Type::INT8: return cast_from<uint8_t>(to, on, [](uint8_t x) { return x - 128; });
    case Type::BOOL:
    case Type::UINT8: return cast_from<uint8_t>(to, on);
    case Type::UINT16: return cast_from<uint16_t>(to, on);
    case Type::INT16: return cast_from<int16_t>(to, on);
    case Type::UINT32: return cast_from<uint32_t>(to, on);
    case Type::INT32: return cast_from<int32_t>(to, on);
    case Type::UINT64: return cast_from<uint64_t>(to, on);
    case Type::INT64: return cast_from<int64_t>(to, on);
    case Type::FLOAT32: return cast_from<float>(to, on);
    case Type::FLOAT64: return cast_from<double>(to, on);
  }
}

}  // namespace NNCLI_ISA

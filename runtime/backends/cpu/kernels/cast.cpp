// Casts between dtypes, in plain loops that the compiler vectorizes.
//
// float16 and bfloat16 convert only to and from float32, by bit manipulation that rounds to nearest
// even; the program adds a second cast for any other dtype. int8 is in storage form.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE uint32_t bits_of(float x) { return __builtin_bit_cast(uint32_t, x); }
NNCLI_INLINE float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

NNCLI_INLINE float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFF, shifted = magnitude << 13;
  const uint32_t normal = shifted + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
  const uint32_t subnormal = bits_of(float(int32_t(magnitude)) * 0x1p-24f);
  return float_of((magnitude < 0x400 ? subnormal : normal) | uint32_t(bits & 0x8000) << 16);
}

NNCLI_INLINE uint16_t to_float16(float x) {
  const uint32_t magnitude = bits_of(x) & 0x7FFFFFFF;
  const uint32_t normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Near 0.5, float32 has the spacing of float16's subnormals, so the addition rounds them.
  const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t finite = magnitude < 113u << 23 ? subnormal : lesser(normal, 0x7C00u);
  return (magnitude > 0x7F800000 ? 0x7E00 : finite) | (bits_of(x) >> 16 & 0x8000);
}

NNCLI_INLINE uint16_t to_bfloat16(float x) {
  const uint32_t bits = bits_of(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// A float that is out of range becomes the minimum of int32 or int64, as on x86.
template <class To, class From>
NNCLI_INLINE To to_integer(From x) {
  if constexpr (std::is_integral_v<From>) {
    return x;
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return x >= From(0x1p63) ? uint64_t(to_integer<int64_t>(x - From(0x1p63))) + (1ull << 63)
                             : to_integer<int64_t>(x);
  } else {
    using Wide =
        std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, uint32_t>, int64_t, int32_t>;
    constexpr From kEnd = sizeof(Wide) == 8 ? 0x1p63 : 0x1p31;
    return Wide((x >= -kEnd) & (x < kEnd) ? x : -kEnd);
  }
}

// Casts the values that read(stored) gives.
template <class Stored, class Read>
void cast_from(Type to, const Operands& operands, Read read) {
  const auto write = [&](auto convert) {
    map_one<Stored>(operands, [=](Stored x) { return convert(read(x)); });
  };
  constexpr bool kIsFloat = !std::is_integral_v<decltype(read(Stored()))>;
  switch (to) {
    case Type::BOOL: return write([](auto x) -> uint8_t { return x != 0; });
    case Type::INT8: return write([](auto x) -> uint8_t { return to_integer<uint8_t>(x) ^ 0x80; });
    case Type::UINT8: return write([](auto x) { return to_integer<uint8_t>(x); });
    case Type::INT16:
    case Type::UINT16: return write([](auto x) { return to_integer<uint16_t>(x); });
    case Type::UINT32:
      if constexpr (kIsFloat) return write([](auto x) { return to_integer<uint32_t>(x); });
      [[fallthrough]];
    case Type::INT32: return write([](auto x) { return to_integer<int32_t>(x); });
    case Type::UINT64:
      if constexpr (kIsFloat) return write([](auto x) { return to_integer<uint64_t>(x); });
      [[fallthrough]];
    case Type::INT64: return write([](auto x) { return to_integer<int64_t>(x); });
    case Type::FLOAT64: return write([](auto x) { return double(x); });
    default: return write([](auto x) { return float(x); });
  }
}

template <class T>
void cast_from(Type to, const Operands& operands) {
  cast_from<T>(to, operands, [](T x) { return x; });
}

// Only AVX-512 and Arm convert vectors of int64 to floats, but most such numbers fit in int32.
bool fit_in_32_bits(const Operands& operands) {
  const auto* x = static_cast<const uint64_t*>(operands.a);
  uint64_t bits = 0;
  for (int64_t i = 0; i < operands.count; ++i) bits |= x[i] + (1u << 31);
  return !(bits >> 32);
}

// Converts whole vectors of float16 where the processor has F16C, and returns what is left.
Operands convert_with_f16c([[maybe_unused]] Type from, [[maybe_unused]] Type to,
                           Operands operands) {
#ifdef __F16C__
  const bool widens = from == Type::FLOAT16;
  for (; widens != (to == Type::FLOAT16) && operands.count >= 8; operands.count -= 8) {
    if (widens)
      _mm256_storeu_ps(static_cast<float*>(operands.y),
                       _mm256_cvtph_ps(load_as<__m128i>(operands.a)));
    else
      _mm_storeu_si128(static_cast<__m128i*>(operands.y),
                       _mm256_cvtps_ph(load_as<__m256>(operands.a), 0));
    operands.a = static_cast<const char*>(operands.a) + (widens ? 16 : 32);
    operands.y = static_cast<char*>(operands.y) + (widens ? 32 : 16);
  }
#endif
  return operands;
}

}  // namespace

void cast(Type from, Type to, const Operands& all) {
  const Operands operands = convert_with_f16c(from, to, all);
  if (from == to) return void(std::memcpy(operands.y, operands.a, operands.count * bytes_of(to)));
  if (to == Type::FLOAT16) return map_one<float>(operands, [](float x) { return to_float16(x); });
  if (to == Type::BFLOAT16) return map_one<float>(operands, [](float x) { return to_bfloat16(x); });
  if (kBytes == 32 && from == Type::INT64 && to == Type::FLOAT32 && fit_in_32_bits(operands))
    return map_one<int64_t>(operands, [](int64_t x) { return float(int32_t(x)); });
  switch (from) {
    case Type::FLOAT16:
      return map_one<uint16_t>(operands, [](uint16_t x) { return from_float16(x); });
    case Type::BFLOAT16:
      return map_one<uint16_t>(operands, [](uint16_t x) { return uint32_t(x) << 16; });
    case Type::INT8: return cast_from<uint8_t>(to, operands, [](uint8_t x) { return x - 128; });
    case Type::BOOL:
    case Type::UINT8: return cast_from<uint8_t>(to, operands);
    case Type::UINT16: return cast_from<uint16_t>(to, operands);
    case Type::INT16: return cast_from<int16_t>(to, operands);
    case Type::UINT32: return cast_from<uint32_t>(to, operands);
    case Type::INT32: return cast_from<int32_t>(to, operands);
    case Type::UINT64: return cast_from<uint64_t>(to, operands);
    case Type::INT64: return cast_from<int64_t>(to, operands);
    case Type::FLOAT32: return cast_from<float>(to, operands);
    case Type::FLOAT64: return cast_from<double>(to, operands);
  }
}

}  // namespace NNCLI_ISA

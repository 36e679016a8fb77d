// Computes transcendental functions on vectors, good to a few units in the last place.
//
// Each reduces its argument to a short range, and evaluates a polynomial there. They are inline, so
// kernels can apply them to values in registers, and they need no vector math library.
#pragma once

#include "simd.h"

namespace NNCLI_ISA {

// Evaluates a polynomial by Horner's rule.
template <int N>
NNCLI_INLINE Floats polynomial(Floats x, const float (&highest_first)[N]) {
  Floats sum = splat(highest_first[0]);
  NNCLI_UNROLL
  for (int i = 1; i < N; ++i) sum = fma(sum, x, splat(highest_first[i]));
  return sum;
}

// With x as n ln 2 + r, `power` is 2^(n + Shift) and `fraction` is e^r - 1. n + Shift must be in
// [-127, 127]; at -127 the power is 0.
struct Exponential {
  Floats power, fraction;
};

template <int Shift = 0>
NNCLI_INLINE Exponential split_exp(Floats x) {
  // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
  const Floats magic = splat(12582912.0f + 127 + Shift);
  const Floats shifted = fma(x, splat(1.44269504f), magic);
  const Floats n = shifted - magic;
  const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  const Floats series =
      polynomial(r, {1.3933641e-3f, 8.3691485e-3f, 4.1666465e-2f, 1.6666505e-1f, 0.5f});
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  return {(Floats)((Words)shifted << 23), fma(series * r, r, r)};
}

// Returns e^x, for x <= 0.
NNCLI_INLINE Floats exp_negative(Floats x) {
  const auto [power, fraction] = split_exp(greater(splat(-88.0f), x));
  return fma(power, fraction, power);
}

NNCLI_INLINE Floats expm1_negative(Floats x) {
  const auto [power, fraction] = split_exp(greater(splat(-88.0f), x));
  return fma(power, fraction, power - 1.0f);
}

NNCLI_INLINE Floats exp(Floats x) {
  const auto [half, fraction] = split_exp<-1>(clamp(x, -87.5f, 89.0f));
  return fma(half, fraction, half) * 2.0f;
}

NNCLI_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_negative(-abs(x));
  return (x > 0.0f ? splat(1.0f) : e) / (e + 1.0f);
}

NNCLI_INLINE Floats tanh(Floats x) {
  const Floats e = expm1_negative(-2.0f * abs(x));
  return with_sign_of(abs(e / (e + 2.0f)), x);
}

// Returns 1 - erf(x) for x >= 0, as e to a polynomial, fitted so that the error is below 2e-7.
NNCLI_INLINE Floats erfc_positive(Floats x) {
  constexpr float kLogOverX[] = {-2.24931355e-05f, 2.42800510e-04f, -8.42035690e-04f,
                                 -8.10987724e-04f, 1.97922271e-02f, -1.03000678e-01f,
                                 -6.36583447e-01f, -1.12838101e+00f};
  return exp_negative(x * polynomial(lesser(splat(4.0f), x), kLogOverX));
}

NNCLI_INLINE Floats erf(Floats x) {
  const Floats series =
      x * polynomial(x * x, {5.2239776e-3f, -2.6866171e-2f, 0.11283792f, -0.37612639f, 1.1283792f});
  return abs(x) < 0.4f ? series : with_sign_of(1.0f - erfc_positive(abs(x)), x);
}

// Returns 2^x, for x <= 0. It is 0 from -126.5 down.
NNCLI_INLINE Floats exp2_negative(Floats x) {
  x = greater(splat(-127.0f), x);
  const Floats magic = splat(12582912.0f + 127), shifted = x + magic;
  const Floats series = polynomial(
      x - (shifted - magic),
      {1.32647274e-03f, 9.67151297e-03f, 5.55073375e-02f, 2.40222421e-01f, 6.93146978e-01f, 1.0f});
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  return series * (Floats)((Words)shifted << 23);
}

// This uses the polynomial of erfc_positive, rescaled for x / sqrt(2) and for a power of 2.
NNCLI_INLINE Floats gelu(Floats x) {
  constexpr float kLogOverX[] = {-2.02817094e-06f, 3.09612972e-05f, -1.51850089e-04f,
                                 -2.06830142e-04f, 7.13853697e-03f, -5.25375273e-02f,
                                 -4.59197891e-01f, -1.15110598e+00f};
  const Floats magnitude = lesser(splat(40.0f), abs(x));
  const Floats slope = polynomial(lesser(splat(5.65685425f), magnitude), kLogOverX);
  return fma(-magnitude, exp2_negative(fma(magnitude, slope, splat(-1.0f))), greater(Floats{}, x));
}

NNCLI_INLINE Floats expm1(Floats x) {
  const auto [power, fraction] = split_exp(clamp(x, -88.0f, 88.0f));
  return x > 88.0f ? exp(x) : fma(power, fraction, power - 1.0f);
}

// This goes through e^(|x| / 2), since e^|x| may overflow where half of it does not.
NNCLI_INLINE Floats cosh(Floats x) {
  const Floats root = exp(0.5f * abs(x)), half = 0.5f * root * root;
  return half + 0.25f / half;
}

NNCLI_INLINE Floats sinh(Floats x) {
  const Floats e = expm1(abs(x));
  return with_sign_of(abs(x) > 20.0f ? cosh(x) : 0.5f * (e + e / (e + 1.0f)), x);
}

// With x as m 2^n, this sums the series of 2 atanh((m - 1) / (m + 1)). It reads denormals by their
// bits, since arithmetic would flush them to zero.
NNCLI_INLINE Floats log(Floats x) {
  const Ints magnitude = (Ints)x & 0x7FFFFFFF, is_denormal = magnitude < 0x800000;
  const Ints bits = is_denormal ? (Ints)to_floats(magnitude) : magnitude,
             power = (bits - 0x3F3504F3) >> 23;
  const Floats m = (Floats)(bits - (power * 0x800000)), s = (m - 1.0f) / (m + 1.0f);
  const Floats n = to_floats(power + (is_denormal & -149));
  const Floats series = s * polynomial(s * s, {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f});
  const Floats result = fma(n, splat(0.693359375f), fma(n, splat(-2.12194440e-4f), series));
  const Floats unless_zero = (Ints)x < 0               ? splat(__builtin_nanf(""))
                             : magnitude >= 0x7F800000 ? x
                                                       : result;
  return magnitude == 0 ? splat(-__builtin_inff()) : unless_zero;
}

NNCLI_INLINE Floats log1p(Floats x) {
  const Floats sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
  return log(sum) + (abs(lost) < 1.0f ? lost : Floats{});
}

NNCLI_INLINE Floats asinh(Floats x) {
  const Floats a = abs(x), near = a + a * a / (1.0f + sqrt(fma(a, a, splat(1.0f))));
  return with_sign_of(log1p(a > 1e9f ? a : near) + (a > 1e9f ? splat(0.693147181f) : Floats{}), x);
}

NNCLI_INLINE Floats acosh(Floats x) {
  const Floats t = x - 1.0f, near = t + sqrt(t) * sqrt(t + 2.0f);
  return log1p(x > 1e9f ? x : near) + (x > 1e9f ? splat(0.693147181f) : Floats{});
}

// This sums the Taylor series about 0, 1 or infinity, whichever is nearest.
NNCLI_INLINE Floats atan(Floats x) {
  const Floats a = abs(x), one = splat(1.0f);
  const Ints far = a > 2.41421356f, middle = a > 0.41421356f;
  const Floats t = (far ? -one : middle ? a - 1.0f : a) / (far ? a : middle ? a + 1.0f : one);
  const Floats series = polynomial(t * t, {1.0f / 17, -1.0f / 15, 1.0f / 13, -1.0f / 11, 1.0f / 9,
                                           -1.0f / 7, 1.0f / 5, -1.0f / 3, 1.0f});
  return with_sign_of(fma(t, series,
                          far      ? splat(1.57079633f)
                          : middle ? splat(0.785398163f)
                                   : Floats{}),
                      x);
}

// Returns sin(x + Quarters pi / 2). Multiples of pi / 2 are subtracted in pieces, whose products
// are exact (Cody and Waite's reduction). Large arguments go to the C library.
template <int Quarters>
NNCLI_INLINE Floats sine(Floats x) {
  const Floats magic = splat(12582912.0f), shifted = fma(x, splat(0.636619772f), magic),
               n = shifted - magic;
  Floats r = x;
  constexpr float kPieces[] = {0x1.92p0f, 0x1.fb4p-12f, 0x1.444p-24f, 0x1.68c234p-39f};
  NNCLI_UNROLL
  for (const float piece : kPieces) r = fma(n, splat(-piece), r);
  const Floats z = r * r;
  const Floats odd =
      fma(r * z, polynomial(z, {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6}), r);
  const Floats even =
      polynomial(z, {-1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f});
  const Ints quarter = ((Ints)shifted & 3) + Quarters, is_large = abs(x) > 8192.0f;
  Floats result = (quarter & 1) != 0 ? even : odd;
  result = (quarter & 2) != 0 ? -result : result;
  if (any_of(is_large))
    for (int i = 0; i < kLanes; ++i)
      if (is_large[i]) result[i] = Quarters ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
  return result;
}

NNCLI_INLINE Floats sin(Floats x) { return sine<0>(x); }
NNCLI_INLINE Floats cos(Floats x) { return sine<1>(x); }

}  // namespace NNCLI_ISA

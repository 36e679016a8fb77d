// Applies the unary functions to float32, for epilogues and elementwise programs.
//
// The switch is outside the loops, so each function gets its own vectorized loop. Kernels call this
// on results that are still in the cache, instead of inlining every function into every GEMM.
#include "../simd/math.h"
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE Floats round_even(Floats x) {
  const Floats magic = splat(8388608.0f);  // From 2^23 on, every float is an integer.
  return abs(x) < magic ? with_sign_of(abs(x) + magic - magic, x) : x;
}

NNCLI_INLINE Floats round_down(Floats x) {
  const Floats nearest = round_even(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

}  // namespace

void activate(Activation activation, float* to, const float* from, int64_t rows, int64_t columns,
              int64_t stride) {
  if (stride == columns) columns *= rows, rows = 1;
  const auto map = [&](auto function) NNCLI_INLINE_LAMBDA {
    for (int64_t row = 0; row < rows; ++row, to += stride, from += stride)
      for_vectors(columns, [&](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
        store(to + at, function(load(from + at, count)), count);
      });
  };
  // A costly function is one long dependency chain, so four vectors are interleaved to hide its
  // latency. A GEMM's panel may be only two vectors wide, so the vectors left over from several
  // rows are collected into groups of four.
  const auto map_interleaved = [&](auto function) NNCLI_INLINE_LAMBDA {
    int64_t pending[4];
    int count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = row * stride, end = start + columns;
      int64_t at = start + for_batches(to + start, from + start, columns, function);
      for (; at + kLanes <= end; at += kLanes) {
        pending[count++] = at;
        if (count < 4) continue;
        Floats values[4];
        NNCLI_UNROLL
        for (int i = 0; i < 4; ++i) values[i] = function(load(from + pending[i]));
        NNCLI_UNROLL
        for (int i = 0; i < 4; ++i) store(to + pending[i], values[i]);
        count = 0;
      }
      if (at < end) store(to + at, function(load(from + at, end - at)), end - at);
    }
    for (int i = 0; i < count; ++i) store(to + pending[i], function(load(from + pending[i])));
  };
  const Floats alpha = splat(activation.alpha), beta = splat(activation.beta);
  switch (activation.function) {
    case Function::ABS: return map([](Floats x) { return abs(x); });
    case Function::ACOS:
      return map([](Floats x) { return 2.0f * atan(sqrt((1.0f - x) / (1.0f + x))); });
    case Function::ACOSH: return map([](Floats x) { return acosh(x); });
    case Function::ASIN:
      return map([](Floats x) { return atan(x / sqrt((1.0f - x) * (1.0f + x))); });
    case Function::ASINH: return map([](Floats x) { return asinh(x); });
    case Function::ATAN: return map([](Floats x) { return atan(x); });
    case Function::ATANH:
      return map(
          [](Floats x) { return with_sign_of(0.5f * log1p(2.0f * abs(x) / (1.0f - abs(x))), x); });
    case Function::CEIL: return map([](Floats x) { return -round_down(-x); });
    case Function::CLAMP: return map([=](Floats x) { return clamp(x, alpha, beta); });
    case Function::COS: return map([](Floats x) { return cos(x); });
    case Function::COSH: return map([](Floats x) { return cosh(x); });
    case Function::ELU:
      return map([=](Floats x) { return x > 0.0f ? x : alpha * expm1_negative(-abs(x)); });
    case Function::ERF: return map_interleaved([](Floats x) { return erf(x); });
    case Function::EXP: return map([](Floats x) { return exp(x); });
    case Function::EXPM1: return map([](Floats x) { return expm1(x); });
    case Function::FLOOR: return map([](Floats x) { return round_down(x); });
    case Function::GELU: return map_interleaved([](Floats x) { return gelu(x); });
    case Function::GELU_TANH:
      return map_interleaved([](Floats x) {
        return x * sigmoid(x * fma(x * x, splat(0.0713548163f), splat(1.59576912f)));
      });
    case Function::HARD_SIGMOID:
      return map([=](Floats x) { return clamp(fma(x, alpha, beta), 0, 1); });
    case Function::HARD_SWISH:
      return map([](Floats x) { return x * clamp(fma(x, splat(1.0f / 6), splat(0.5f)), 0, 1); });
    case Function::IMAG: return map([](Floats) { return Floats{}; });
    case Function::LEAKY_RELU: return map([=](Floats x) { return x > 0.0f ? x : x * alpha; });
    case Function::LINEAR: return map([=](Floats x) { return x * alpha + beta; });
    case Function::LOG: return map([](Floats x) { return log(x); });
    case Function::LOG1P: return map([](Floats x) { return log1p(x); });
    case Function::NEG: return map([](Floats x) { return -x; });
    case Function::RECIPROCAL: return map([](Floats x) { return 1.0f / x; });
    case Function::ROUND: return map([](Floats x) { return round_even(x); });
    case Function::RSQRT: return map([](Floats x) { return 1.0f / sqrt(x); });
    case Function::SIGMOID: return map_interleaved([](Floats x) { return sigmoid(x); });
    case Function::SIGN:
      return map([](Floats x) { return abs(x) > 0.0f ? with_sign_of(splat(1.0f), x) : x; });
    case Function::SILU: return map_interleaved([](Floats x) { return x * sigmoid(x); });
    case Function::SIN: return map([](Floats x) { return sin(x); });
    case Function::SINH: return map([](Floats x) { return sinh(x); });
    case Function::SOFTPLUS:
      return map([](Floats x) { return greater(Floats{}, x) + log1p(exp_negative(-abs(x))); });
    case Function::SQRT: return map([](Floats x) { return sqrt(x); });
    case Function::SQUARE: return map([](Floats x) { return x * x; });
    case Function::TAN: return map([](Floats x) { return sin(x) / cos(x); });
    case Function::TANH: return map_interleaved([](Floats x) { return tanh(x); });
    default: return map([](Floats x) { return x; });  // This is the real part.
  }
}

}  // namespace NNCLI_ISA

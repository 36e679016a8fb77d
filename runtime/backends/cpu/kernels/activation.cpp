// Functions of one float.
#include "../simd/math.h"
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

template <class F>
NNCLI_INLINE auto each_lane(F scalar) {
  return [=](Floats x) {
    for (int i = 0; i < kLanes; ++i) x[i] = scalar(x[i]);
    return x;
  };
}

NNCLI_INLINE Floats round_even(Floats x) {
  const Floats whole = splat(8388608.0f);  // from 2^23 on, every float is an integer
  return abs(x) < whole ? with_sign_of(abs(x) + whole - whole, x) : x;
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
  const Floats alpha = splat(activation.alpha), beta = splat(activation.beta);
  switch (activation.function) {
    case Function::ABS: return map([](Floats x) { return abs(x); });
    case Function::CEIL: return map([](Floats x) { return -round_down(-x); });
    case Function::CLAMP: return map([=](Floats x) { return clamp(x, alpha, beta); });
    case Function::COS: return map(each_lane([](float x) { return __builtin_cosf(x); }));
    case Function::ELU:
      return map([=](Floats x) { return x > 0.0f ? x : alpha * expm1_negative(-abs(x)); });
    case Function::ERF: return map([](Floats x) { return erf(x); });
    case Function::EXP: return map([](Floats x) { return exp(x); });
    case Function::FLOOR: return map([](Floats x) { return round_down(x); });
    case Function::GELU: return map([](Floats x) { return gelu(x); });
    case Function::GELU_TANH:
      return map([](Floats x) {
        return x * sigmoid(x * fma(x * x, splat(0.0713548163f), splat(1.59576912f)));
      });
    case Function::HARD_SIGMOID:
      return map([=](Floats x) { return clamp(fma(x, alpha, beta), 0, 1); });
    case Function::HARD_SWISH:
      return map([](Floats x) { return x * clamp(fma(x, splat(1.0f / 6), splat(0.5f)), 0, 1); });
    case Function::LEAKY_RELU: return map([=](Floats x) { return x > 0.0f ? x : x * alpha; });
    case Function::LINEAR: return map([=](Floats x) { return x * alpha + beta; });
    case Function::LOG: return map(each_lane([](float x) { return __builtin_logf(x); }));
    case Function::NEG: return map([](Floats x) { return -x; });
    case Function::RECIPROCAL: return map([](Floats x) { return 1.0f / x; });
    case Function::ROUND: return map([](Floats x) { return round_even(x); });
    case Function::RSQRT: return map([](Floats x) { return 1.0f / sqrt(x); });
    case Function::SIGMOID: return map([](Floats x) { return sigmoid(x); });
    case Function::SILU: return map([](Floats x) { return x * sigmoid(x); });
    case Function::SIN: return map(each_lane([](float x) { return __builtin_sinf(x); }));
    case Function::SOFTPLUS:
      return map([](Floats x) {
        return greater(Floats{}, x) +
               each_lane([](float e) { return __builtin_log1pf(e); })(exp_negative(-abs(x)));
      });
    case Function::SQRT: return map([](Floats x) { return sqrt(x); });
    case Function::SQUARE: return map([](Floats x) { return x * x; });
    case Function::TANH: return map([](Floats x) { return tanh(x); });
    default: return;  // the workload refuses it
  }
}

NNCLI_KERNEL(unary, MapArgs) {
  const Range part = share(args.size, tile, 64);
  activate(args.activation, context.at<float>(args.y) + part.begin,
           context.at<float>(args.x) + part.begin, 1, part.size(), 0);
}

}  // namespace NNCLI_ISA

// Softmax and normalization of contiguous rows.
#include "../simd/math.h"
#include "fold.h"

namespace NNCLI_ISA {

static NNCLI_INLINE float largest(const float* x, int64_t length) {
  Floats best = splat(-kInfinity), other = best;
  for_vectors(length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const Floats next =
        greater(n == kLanes ? load(x + at) : first_lanes(load(x + at, n), n, -kInfinity), best);
    best = other;  // two chains, taking turns
    other = next;
  });
  return max_of(greater(best, other));
}

float exponentiate(float* to, const float* from, int64_t length, float beta) {
  const float top = largest(from, length);
  Floats total{};
  for_vectors(length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const Floats power = exp_negative((load(from + at, n) - top) * beta);
    store(to + at, power, n);
    total += n == kLanes ? power : first_lanes(power, n, 0);
  });
  return sum_of(total);
}

NNCLI_KERNEL(softmax, AxisArgs) {
  const Range rows = share(args.outer, tile);
  const int64_t length = args.length;
  const float beta = args.beta;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    float* y = context.at<float>(args.y) + row * length;
    if (length <= kLanes && !args.log) {  // in registers, since reloading a partial store stalls
      const Floats v = first_lanes(load(x, length), length, -kInfinity);
      const Floats power = exp_negative((v - max_of(v)) * beta);
      store(y, power / sum_of(power), length);
    } else if (const float total = exponentiate(y, x, length, beta); args.log) {
      const float top = largest(x, length), log_total = __builtin_logf(total);
      for_vectors(length, [&](int64_t at, int64_t n) {
        store(y + at, (load(x + at, n) - top) * beta - log_total, n);
      });
    } else {
      const float share = 1 / total;
      for_vectors(length,
                  [&](int64_t at, int64_t n) { store(y + at, load(y + at, n) * share, n); });
    }
  }
}

NNCLI_KERNEL(normalize, NormalizeArgs) {
  const Range rows = share(args.rows, tile);
  const int64_t length = args.length;
  const float* scale = args.has_scale ? context.at<float>(args.scale) : nullptr;
  const float* shift = args.has_shift ? context.at<float>(args.shift) : nullptr;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    float* y = context.at<float>(args.y) + row * length;
    const float mean = args.center ? sum_row(x, length, [](Floats v) { return v; }) / length : 0;
    const auto variance_about = [&](float rest) NNCLI_INLINE_LAMBDA {
      const auto square = [=](Floats v) { return (v - mean - rest) * (v - mean - rest); };
      return sum_row(x, length, square) / length + args.epsilon;
    };
    float rest = 0, variance = variance_about(0);
    // The mean's own rounding shows where the values differ little beside their size.
    if (mean * mean > 16 * variance) {
      rest = sum_row(x, length, [=](Floats v) { return v - mean; }) / length;
      variance = variance_about(rest);
    }
    const float factor = 1 / __builtin_sqrtf(variance);
    for_vectors(length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      Floats v = (load(x + at, n) - mean - rest) * factor;
      if (scale) v *= load(scale + at, n);
      if (shift) v += load(shift + at, n);
      store(y + at, v, n);
    });
  }
}

}  // namespace NNCLI_ISA

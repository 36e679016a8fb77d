// Computes the softmax and the log-softmax of contiguous rows.
//
// The row's maximum is subtracted first, so no exponential overflows.
#include "../simd/math.h"
#include "fold.h"

namespace NNCLI_ISA {

static NNCLI_INLINE float largest(const float* x, int64_t length) {
  const int64_t rest = length % kLanes;
  const auto larger = [](Floats best, Floats next) { return greater(next, best); };
  Floats best = fold_block(
      {0, length / kLanes}, -kInfinity, [=](int64_t i) { return load(x + i * kLanes); }, larger);
  if (rest) best = larger(best, first_lanes(load(x + length - rest, rest), rest, -kInfinity));
  return max_of(best);
}

float exponentiate(float* to, const float* from, int64_t length, float beta) {
  const float top = largest(from, length), rate = beta * 1.44269504f;
  Floats total{};
  const auto power = [&](Floats v) NNCLI_INLINE_LAMBDA { return exp2_negative((v - top) * rate); };
  int64_t at = for_batches(to, from, length, [&](Floats v) NNCLI_INLINE_LAMBDA {
    v = power(v), total += v;
    return v;
  });
  for (; at < length; at += kLanes) {
    const Floats v = power(load(from + at, length - at));
    store(to + at, v, length - at);
    total += first_lanes(v, length - at, 0);
  }
  return sum_of(total);
}

NNCLI_KERNEL(softmax, AxisArgs) {
  const Range rows = share(args.outer, tile);
  const int64_t length = args.length;
  const float beta = args.beta;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    float* y = context.at<float>(args.y) + row * length;
    // A short row stays in a register, since reloading a partial store stalls.
    if (length <= kLanes && !args.log) {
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

}  // namespace NNCLI_ISA

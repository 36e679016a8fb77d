// Computes the softmax and the log-softmax along one axis.
//
// The maximum is subtracted first, so no exponential overflows. A long contiguous axis lies in the
// lanes. Otherwise each lane has its own softmax.
#include "softmax.h"

#include "../simd/math.h"
#include "fold.h"
#include "short_rows.h"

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

// A short row is one long chain of latencies. With all the maxima found first, rows overlap.
void exponentiate_rows(float* rows, int64_t count, int64_t stride, int64_t length, float beta,
                       float* totals) {
  const int64_t last = (length - 1) / kLanes * kLanes;
  const Ints is_used = first_lanes(splat(1.0f), length - last, 0) != 0;
  const float rate = beta * 1.44269504f;
  for (int64_t r = 0; r < count; ++r) {
    const float* x = rows + r * stride;
    Floats even = is_used ? load(x + last) : splat(-kInfinity), odd = even;
    for (int64_t at = 0; at < last; at += 2 * kLanes) {
      even = greater(load(x + at), even);
      odd = greater(load(x + lesser(at + kLanes, last - kLanes)), odd);
    }
    totals[r] = max_of(greater(even, odd));
  }
  for (int64_t r = 0; r < count; ++r) {
    float* x = rows + r * stride;
    const float top = totals[r];
    Floats total = is_used ? exp2_negative((load(x + last) - top) * rate) : Floats{};
    store(x + last, total);
    const auto power = [&](Floats v) NNCLI_INLINE_LAMBDA {
      v = exp2_negative((v - top) * rate), total += v;
      return v;
    };
    for (int64_t at = for_batches(x, x, last, power); at < last; at += kLanes)
      store(x + at, power(load(x + at)));
    totals[r] = sum_of(total);
  }
}

static void log_softmax_row(float* y, const float* x, int64_t length, float beta) {
  const float top = largest(x, length), rate = beta * 1.44269504f;
  const auto power = [=](Floats v) NNCLI_INLINE_LAMBDA { return exp2_negative((v - top) * rate); };
  const float log_total = __builtin_logf(sum_row(x, length, power));
  for_vectors(length, [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    store(y + at, (load(x + at, n) - top) * beta - log_total, n);
  });
}

// Takes the softmax down some columns of [length, stride].
static void softmax_columns(const AxisArgs& args, float* y, const float* x, int64_t stride,
                            int64_t columns) {
  const Range all{0, args.length};
  const float beta = args.beta, rate = beta * 1.44269504f;
  const bool is_log = args.log;
  for_vectors(columns, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const auto value = [=](int64_t i) NNCLI_INLINE_LAMBDA { return load(x + i * stride + at, n); };
    const Floats top = fold_block(all, -kInfinity, value,
                                  [](Floats best, Floats next) { return greater(next, best); });
    const auto power = [=](int64_t i) NNCLI_INLINE_LAMBDA {
      const Floats v = exp2_negative((value(i) - top) * rate);
      if (!is_log) store(y + i * stride + at, v, n);
      return v;
    };
    const Floats total = fold_vectors(all, 0, power, [](Floats a, Floats b) { return a + b; });
    const Floats scaling = is_log ? log(total) : 1 / total;
    for (int64_t i = 0; i < all.end; ++i) {
      float* to = y + i * stride + at;
      store(to, is_log ? (value(i) - top) * beta - scaling : load(to, n) * scaling, n);
    }
  });
}

NNCLI_KERNEL(softmax, AxisArgs) {
  const int64_t inner = args.inner, width = args.length * inner, vectors = divide_up(inner, kLanes);
  if (has_short_rows(args, inner > 1 ? kWidestTransposedRow : 3 * kLanes))
    return for_transposed_rows(
        context.at<float>(args.x), args.outer, width, tile,
        [&](const float* block, int64_t first, int64_t count) {
          alignas(64) float results[kBlockElements];
          softmax_columns(args, results, block, inner * count, inner * count);
          store_rows(context.at<float>(args.y) + first * width, results, width, count);
        });
  if (inner > 1)
    return for_bands(
        share(args.outer * vectors, tile), vectors, vectors, [&](int64_t outer, Range band) {
          const int64_t column = band.begin * kLanes, at = outer * width + column;
          softmax_columns(args, context.at<float>(args.y) + at, context.at<float>(args.x) + at,
                          inner, lesser(band.size() * kLanes, inner - column));
        });
  const Range rows = share(args.outer, tile);
  const int64_t length = args.length;
  const float beta = args.beta;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    float* y = context.at<float>(args.y) + row * length;
    if (args.log) {
      log_softmax_row(y, x, length, beta);
    } else if (length <= kLanes) {
      // A short row stays in a register, since reloading a partial store stalls.
      const Floats v = first_lanes(load(x, length), length, -kInfinity);
      const Floats power = exp_negative((v - max_of(v)) * beta);
      store(y, power / sum_of(power), length);
    } else {
      const float share = 1 / exponentiate(y, x, length, beta);
      for_vectors(length,
                  [&](int64_t at, int64_t n) { store(y + at, load(y + at, n) * share, n); });
    }
  }
}

}  // namespace NNCLI_ISA

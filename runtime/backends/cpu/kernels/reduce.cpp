// Reduces and accumulates along one axis in float32. A reduction may read quantized 8-bit values.
//
// A long contiguous axis is summed in vectors, whose lanes are combined at the end. So is a long
// axis over few columns. Otherwise each lane has its own output. integers.cpp has the other dtypes.
#include "fold.h"
#include "short_rows.h"

namespace NNCLI_ISA {
namespace {

// Rows of up to so many elements are transposed.
constexpr int64_t kWidestReduced = 24, kWidestAccumulated = 64;
// A cumulative sum takes so many columns at once.
constexpr int64_t kAccumulatedColumns = 256;

// Reduces the input, of which read(address, count) gives a vector.
template <class T, class Read, class Combine>
void reduce_with(const AxisArgs args, const T* x, float* y, Tile tile, float start, Read read,
                 Combine combine) {
  const int64_t length = args.length, inner = args.inner, vectors = divide_up(inner, kLanes);
  const bool is_mean = args.reduction == Reduction::MEAN;
  const auto reduce_columns = [&](float* to, const T* from, int64_t stride, int64_t columns) {
    for_vectors(columns, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      // The last vector overlaps the one before, since a partial one is slow without AVX-512.
      if (n < kLanes && columns > kLanes) at = columns - kLanes, n = kLanes;
      const auto fetch = [=](int64_t i) { return read(from + i * stride + at, n); };
      Floats total = fetch(0);
      if (length > 4)
        total = fold_vectors({0, length}, start, fetch, combine);
      else
        for (int64_t i = 1; i < length; ++i) total = combine(total, fetch(i));
      store(to + at, is_mean ? total / float(length) : total, n);
    });
  };
  if (has_short_rows(args, kWidestReduced))
    return for_transposed_rows(
        x, args.outer, length * inner, tile, [&](const T* block, int64_t first, int64_t count) {
          alignas(64) float totals[kBlockElements];
          float* to = y + first * inner;
          reduce_columns(inner > 1 ? totals : to, block, inner * count, inner * count);
          if (inner > 1) store_rows(to, totals, inner, count);
        });
  const Range part = share(args.outer * vectors, tile);
  if (inner > 1 && inner < kLanes && length >= 2 * kLanes) {
    // A vector takes as many rows of few columns as it holds, and they are combined at the end.
    const int64_t width = length * inner, span = kLanes / inner * inner;
    const int64_t steps = (width - kLanes) / span + 1, rest = width - steps * span;
    for (int64_t outer = part.begin; outer < part.end; ++outer) {
      const T* from = x + outer * width;
      Floats total = fold_vectors(
          {0, steps}, start, [=](int64_t i) { return read(from + i * span, kLanes); }, combine);
      if (rest) total = combine(total, first_lanes(read(from + steps * span, rest), rest, start));
      float lanes[2 * kLanes];
      store(lanes, total), store(lanes + kLanes, total);
      for (int64_t at = inner; at < span; at += inner) total = combine(total, load(lanes + at));
      store(y + outer * inner, is_mean ? total / float(length) : total, inner);
    }
    return;
  }
  if (inner > 1)
    return for_bands(part, vectors, vectors, [&](int64_t outer, Range band) {
      const int64_t at = band.begin * kLanes, columns = lesser(band.size() * kLanes, inner - at);
      reduce_columns(y + outer * inner + at, x + outer * length * inner + at, inner, columns);
    });
  for (int64_t item = part.begin; item < part.end; ++item) {
    const T* row = x + item * length;
    const int64_t rest = length % kLanes;
    Floats total = fold_vectors(
        {0, length / kLanes}, start, [&](int64_t i) { return read(row + i * kLanes, kLanes); },
        combine);
    if (rest) total = combine(total, first_lanes(read(row + length - rest, rest), rest, start));
    NNCLI_UNROLL
    for (int round = 0; round < __builtin_ctz(kLanes); ++round)
      total = combine(zip_low(total, total), zip_high(total, total));
    y[item] = is_mean ? total[0] / length : total[0];
  }
}

template <class T, class Read>
void reduce_from(const AxisArgs& args, const Context& context, Tile tile, Read read) {
  const auto run = [&](float start, auto combine) {
    reduce_with(args, context.at<T>(args.x), context.at<float>(args.y), tile, start, read, combine);
  };
  switch (args.reduction) {
    case Reduction::MEAN:
    case Reduction::SUM: return run(0, [](Floats a, Floats b) { return a + b; });
    case Reduction::PRODUCT: return run(1, [](Floats a, Floats b) { return a * b; });
    case Reduction::MAX:
      return run(-kInfinity, [](Floats a, Floats b) { return a != a ? a : greater(a, b); });
    case Reduction::MIN:
      return run(kInfinity, [](Floats a, Floats b) { return a != a ? a : lesser(a, b); });
  }
}

// Accumulates down some columns of [length, stride].
template <class Combine>
void accumulate_columns(const AxisArgs& args, float* y, const float* x, int64_t stride,
                        int64_t columns, float start, Combine combine) {
  const int64_t length = args.length, step = args.reverse ? -stride : stride;
  const int64_t first = args.reverse ? (length - 1) * stride : 0, lag = args.exclusive;
  x += first, y += first;
  if (columns == 1) {
    float total = *y = lag ? start : *x;
    for (int64_t i = 1; i < length; ++i) y[i * step] = total = combine(total, x[(i - lag) * step]);
  } else if (columns < 4 * kLanes) {
    // The totals stay in a register, since reloading a partial store stalls.
    for_vectors(columns, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      Floats total = lag ? splat(start) : load(x + at, n);
      store(y + at, total, n);
      for (int64_t i = 1; i < length; ++i)
        store(y + i * step + at, total = combine(total, load(x + (i - lag) * step + at, n)), n);
    });
  } else {
    Floats totals[kBlockElements / kLanes];
    for (int64_t i = 0; i < length; ++i)
      for_vectors(columns, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
        Floats& total = totals[uint64_t(at) / kLanes];
        const Floats next = i < lag ? splat(start) : load(x + (i - lag) * step + at, n);
        store(y + i * step + at, total = i ? combine(total, next) : next, n);
      });
  }
}

template <class Combine>
void accumulate_with(const AxisArgs args, const float* x, float* y, Tile tile, float start,
                     Combine combine) {
  const int64_t inner = args.inner, width = args.length * inner;
  if (has_short_rows(args, kWidestAccumulated))
    return for_transposed_rows(
        x, args.outer, width, tile, [&](const float* block, int64_t first, int64_t count) {
          alignas(64) float totals[kBlockElements];
          accumulate_columns(args, totals, block, inner * count, inner * count, start, combine);
          store_rows(y + first * width, totals, width, count);
        });
  const int64_t pieces = divide_up(inner, kAccumulatedColumns);
  for_bands(share(args.outer * pieces, tile), pieces, 1, [&](int64_t outer, Range piece) {
    const int64_t column = piece.begin * kAccumulatedColumns, at = outer * width + column;
    const int64_t columns = lesser(kAccumulatedColumns, inner - column);
    accumulate_columns(args, y + at, x + at, inner, columns, start, combine);
  });
}

}  // namespace

NNCLI_KERNEL(reduce, AxisArgs) {
  reduce_from<float>(args, context, tile,
                     [](const float* x, int64_t n) NNCLI_INLINE_LAMBDA { return load(x, n); });
}

NNCLI_KERNEL(reduce_bytes, AxisArgs) {
  const int32_t zero_point = args.zero_point;
  const float scale = args.scale;
  reduce_from<uint8_t>(args, context, tile, [=](const uint8_t* x, int64_t n) NNCLI_INLINE_LAMBDA {
    return to_floats(widen(x, n) - zero_point) * scale;
  });
}

NNCLI_KERNEL(accumulate_floats, AxisArgs) {
  const float* x = context.at<float>(args.x);
  float* y = context.at<float>(args.y);
  if (args.reduction == Reduction::PRODUCT)
    accumulate_with(args, x, y, tile, 1, [](auto a, auto b) { return a * b; });
  else
    accumulate_with(args, x, y, tile, 0, [](auto a, auto b) { return a + b; });
}

}  // namespace NNCLI_ISA

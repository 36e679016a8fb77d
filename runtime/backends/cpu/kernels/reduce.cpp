// Reduces along one axis in float32, from float32 or from quantized 8-bit values.
//
// A contiguous axis is summed in vectors, whose lanes are combined at the end. Otherwise each lane
// has its own output. integers.cpp has the other dtypes.
#include "fold.h"

namespace NNCLI_ISA {
namespace {

// Reduces the input, of which read(offset, count) gives a vector.
template <class Read, class Combine>
void reduce_with(const AxisArgs args, const Context& context, Tile tile, float start, Read read,
                 Combine combine) {
  float* y = context.at<float>(args.y);
  const int64_t length = args.length, inner = args.inner, vectors = divide_up(inner, kLanes);
  const float divisor = args.reduction == Reduction::MEAN ? length : 1;
  const Range part = share(args.outer * vectors, tile);
  for (int64_t item = part.begin; item < part.end; ++item) {
    if (inner > 1) {
      const int64_t outer = item / vectors, at = item % vectors * kLanes;
      const int64_t first = outer * length * inner + at;
      const Floats total = fold_vectors(
          {0, length}, start, [&](int64_t i) { return read(first + i * inner, inner - at); },
          combine);
      store(y + outer * inner + at, total / divisor, inner - at);
      continue;
    }
    const int64_t row = item * length;
    const int64_t rest = length % kLanes;
    Floats total = fold_vectors(
        {0, length / kLanes}, start, [&](int64_t i) { return read(row + i * kLanes, kLanes); },
        combine);
    if (rest) total = combine(total, first_lanes(read(row + length - rest, rest), rest, start));
    NNCLI_UNROLL
    for (int round = 0; round < __builtin_ctz(kLanes); ++round)
      total = combine(zip_low(total, total), zip_high(total, total));
    y[item] = total[0] / divisor;
  }
}

template <class Read>
void reduce_from(const AxisArgs& args, const Context& context, Tile tile, Read read) {
  const auto run = [&](float start, auto combine) {
    reduce_with(args, context, tile, start, read, combine);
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

}  // namespace

NNCLI_KERNEL(reduce, AxisArgs) {
  const float* x = context.at<float>(args.x);
  reduce_from(args, context, tile,
              [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA { return load(x + at, n); });
}

NNCLI_KERNEL(reduce_bytes, AxisArgs) {
  const uint8_t* x = context.at<uint8_t>(args.x);
  const int32_t zero_point = args.zero_point;
  const float scale = args.scale;
  reduce_from(args, context, tile, [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    return to_floats(widen(x + at, n) - zero_point) * scale;
  });
}

}  // namespace NNCLI_ISA

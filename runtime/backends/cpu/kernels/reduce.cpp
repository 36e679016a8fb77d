// Reductions of float32 along one axis.
#include "fold.h"

namespace NNCLI_ISA {
namespace {

template <class Combine>
void reduce_with(const AxisArgs args, const Context& context, Tile tile, float start,
                 Combine combine) {
  const float* x = context.at<float>(args.x);
  float* y = context.at<float>(args.y);
  const int64_t length = args.length, inner = args.inner, vectors = divide_up(inner, kLanes);
  const float divisor = args.reduction == Reduction::MEAN ? length : 1;
  const Range part = share(args.outer * vectors, tile);
  for (int64_t item = part.begin; item < part.end; ++item) {
    if (inner > 1) {
      const int64_t outer = item / vectors, at = item % vectors * kLanes;
      const float* first = x + outer * length * inner + at;
      const Floats total = fold_vectors(
          {0, length}, start, [&](int64_t i) { return load(first + i * inner, inner - at); },
          combine);
      store(y + outer * inner + at, total / divisor, inner - at);
      continue;
    }
    const float* row = x + item * length;
    const int64_t rest = length % kLanes;
    Floats total = fold_vectors(
        {0, length / kLanes}, start, [&](int64_t i) { return load(row + i * kLanes); }, combine);
    if (rest) total = combine(total, first_lanes(load(row + length - rest, rest), rest, start));
    NNCLI_UNROLL
    for (int round = 0; round < __builtin_ctz(kLanes); ++round)
      total = combine(zip_low(total, total), zip_high(total, total));
    y[item] = total[0] / divisor;
  }
}

}  // namespace

NNCLI_KERNEL(reduce, AxisArgs) {
  const auto run = [&](float start, auto combine) {
    reduce_with(args, context, tile, start, combine);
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

}  // namespace NNCLI_ISA

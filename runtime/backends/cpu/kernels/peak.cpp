// Measures one core's peak rate of multiply-adds, which profiles compare each layer with.
//
// The loops touch no memory, and have enough independent accumulators to hide the latency.
#include "kernel.h"

namespace NNCLI_ISA {

// Runs `args.size` iterations, each of kPeakChains vector multiply-adds.
template <class V, class Step>
static NNCLI_INLINE void spin(const MapArgs& args, const Context& context, Step step) {
  V sums[kPeakChains];
  NNCLI_UNROLL
  for (int i = 0; i < kPeakChains; ++i) sums[i] = (V)splat(i << 23);
  for (int64_t iteration = 0; iteration < args.size; ++iteration) {
    NNCLI_UNROLL
    for (V& sum : sums) sum = step(sum);
  }
  V total{};
  NNCLI_UNROLL
  for (const V& sum : sums) total += sum;
  *context.at<float>(args.y) = total[0];
}

NNCLI_KERNEL(peak_floats, MapArgs) {
  Floats x = splat(args.scale);
  spin<Floats>(args, context, [&](Floats sum) {
    NNCLI_IN_REGISTER(x);
    return fma(x, x, sum);
  });
}

NNCLI_KERNEL(peak_bytes, MapArgs) {
  Ints x = splat(args.quantized.zero_point);
  spin<Ints>(args, context, [&](Ints sum) {
    NNCLI_IN_REGISTER(x);
    if constexpr (kHasSafeQuads) return dot_safe_quads(sum, x, x);
    return multiply_add(sum, x, x);
  });
}

}  // namespace NNCLI_ISA

// Computes half of a rotary embedding: a * cos + b * sin, or their difference.
//
// It takes any strides, since interleaved pairs are views with a stride of 2. Contiguous rows are
// vectorized.
#include "kernel.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(rotate, ElementwiseArgs) {
  const auto combine = [subtracts = args.op == Op::SUB](auto a, auto cos, auto b, auto sin) {
    return subtracts ? a * cos - b * sin : a * cos + b * sin;
  };
  for_sheets(args.loops, tile, [&](const Sheet& sheet) {
    const int64_t* step = sheet.column_strides;
    float* at[kMaxOperands];
    bool dense = true;
    for (int i = 0; i < kMaxOperands; ++i)
      at[i] = context.at<float>(args.operands[i]) + sheet.offsets[i], dense &= step[i] == 1;
    for (int64_t row = 0; row < sheet.rows; ++row) {
      for_vectors(dense ? sheet.columns : 0, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
        const auto in = [&](int i) NNCLI_INLINE_LAMBDA { return load(at[i] + c, n); };
        store(at[0] + c, combine(in(1), in(2), in(3), in(4)), n);
      });
      for (int64_t c = 0; c < sheet.columns && !dense; ++c) {
        const auto in = [&](int i) { return at[i][c * step[i]]; };
        at[0][c * step[0]] = combine(in(1), in(2), in(3), in(4));
      }
      for (int i = 0; i < kMaxOperands; ++i) at[i] += sheet.row_strides[i];
    }
  });
}

}  // namespace NNCLI_ISA

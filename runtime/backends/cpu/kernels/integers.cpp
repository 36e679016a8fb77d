// Implements what the float32 kernels do not cover: reductions of other dtypes, cumulative sums and
// products, and integer matmul.
//
// They are rare, so they are plain loops that the compiler vectorizes.
#include <limits>

#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

constexpr int64_t kColumns = 256;

Op op_of(Reduction reduction) {
  if (reduction == Reduction::MAX || reduction == Reduction::MIN)
    return reduction == Reduction::MAX ? Op::MAX : Op::MIN;
  return reduction == Reduction::PRODUCT ? Op::MUL : Op::ADD;
}

template <class T>
T identity_of(Op op, bool is_boolean) {
  constexpr T kHighest =
      std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();
  constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -kHighest;
  return op == Op::ADD ? 0 : op == Op::MAX ? kLowest : op == Op::MUL || is_boolean ? 1 : kHighest;
}

// Calls body(outer, first column, columns) for each block of columns in a tile's share.
template <class Body>
NNCLI_INLINE void for_columns(const AxisArgs& args, Tile tile, Body body) {
  const int64_t pieces = divide_up(args.inner, kColumns);
  for_bands(share(args.outer * pieces, tile), pieces, 1, [&](int64_t outer, Range piece) {
    body(outer, piece.begin * kColumns, lesser(kColumns, args.inner - piece.begin * kColumns));
  });
}

template <class T, class Combine>
void reduce_with(const AxisArgs args, const Context& context, Tile tile, T start, Combine combine) {
  const T* x = context.at<T>(args.x);
  T* y = context.at<T>(args.y);
  if (args.inner == 1) {
    for (auto [row, end] = share(args.outer, tile); row < end; ++row) {
      T total = start;
      for (int64_t i = 0; i < args.length; ++i) total = combine(total, x[row * args.length + i]);
      y[row] = total;
    }
    return;
  }
  for_columns(args, tile, [&](int64_t outer, int64_t first, int64_t count) {
    T* __restrict totals = y + outer * args.inner + first;
    for (int64_t at = 0; at < count; ++at) totals[at] = start;
    for (int64_t i = 0; i < args.length; ++i) {
      const T* __restrict row = x + (outer * args.length + i) * args.inner + first;
      for (int64_t at = 0; at < count; ++at) totals[at] = combine(totals[at], row[at]);
    }
  });
}

template <class T, class Combine>
void accumulate_with(const AxisArgs args, const Context& context, Tile tile, T start,
                     Combine combine) {
  const int64_t step = args.reverse ? -args.inner : args.inner;
  for_columns(args, tile, [&](int64_t outer, int64_t first, int64_t count) {
    const int64_t offset =
        (outer * args.length + (args.length - 1) * args.reverse) * args.inner + first;
    const T* x = context.at<T>(args.x) + offset;
    T* y = context.at<T>(args.y) + offset;
    for (int64_t at = 0; at < count; ++at) y[at] = args.exclusive ? start : x[at];
    const int64_t lag = args.exclusive;
    if (count == 1) {
      T total = *y;
      for (int64_t i = 1; i < args.length; ++i)
        y[i * step] = total = combine(total, x[(i - lag) * step]);
      return;
    }
    for (int64_t i = 1; i < args.length; ++i) {
      const T* __restrict before = y + (i - 1) * step, * __restrict row = x + (i - lag) * step;
      T* __restrict totals = y + i * step;
      for (int64_t at = 0; at < count; ++at) totals[at] = combine(before[at], row[at]);
    }
  });
}

// Multiplies R rows of a by b, one vector of columns at a time.
template <class T, int R>
void multiply_rows(const MatMulArgs& args, T* y, const T* a, const T* b) {
  typedef T Vector __attribute__((vector_size(kBytes)));
  constexpr int64_t kWidth = kBytes / sizeof(T);
  for_vectors<kWidth>(args.columns, [&](int64_t column, int64_t count) NNCLI_INLINE_LAMBDA {
    Vector accumulators[R] = {};
    for (int64_t k = 0; k < args.depth; ++k) {
      const auto* row = reinterpret_cast<const uint8_t*>(b + k * args.b.row_stride + column);
      const Vector w = (Vector)load(row, count * sizeof(T));
      NNCLI_UNROLL
      for (int r = 0; r < R; ++r) accumulators[r] += w * a[r * args.a.row_stride + k];
    }
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r)
      store(reinterpret_cast<uint8_t*>(y + r * args.y.row_stride + column), (Bytes)accumulators[r],
            count * sizeof(T));
  });
}

template <class T>
void multiply(const MatMulArgs& args, const Context& context, Tile tile) {
  const Range all_rows = share(iterations(args.loops, args.loops.rank) * args.rows, tile);
  for_bands(all_rows, args.rows, 8, [&](int64_t item, Range band) {
    int64_t offsets[kMaxOperands];
    locate(args.loops, args.loops.rank, item, offsets);
    const auto rows = band.size() == 8 ? multiply_rows<T, 8> : multiply_rows<T, 1>;
    for (int64_t row = band.begin; row < band.end; row += band.size() == 8 ? 8 : 1)
      rows(args, context.at<T>(args.y.data) + offsets[0] + row * args.y.row_stride,
           context.at<T>(args.a.data) + offsets[1] + row * args.a.row_stride,
           context.at<T>(args.b.data) + offsets[2]);
  });
}

}  // namespace

NNCLI_KERNEL(reduce_any, AxisArgs) {
  const Op op = op_of(args.reduction);
  with_type(args.type, [&](auto zero) {
    using T = decltype(zero);
    const T start = identity_of<T>(op, args.type == Type::BOOL);
    with_combination<T>(op,
                        [&](auto combine) { reduce_with(args, context, tile, start, combine); });
  });
}

NNCLI_KERNEL(accumulate, AxisArgs) {
  with_type(args.type, [&](auto zero) {
    using T = decltype(zero);
    if (args.reduction == Reduction::PRODUCT)
      accumulate_with(args, context, tile, T(1),
                      [](T a, T b) -> T { return wrapping(a) * wrapping(b); });
    else
      accumulate_with(args, context, tile, T(0),
                      [](T a, T b) -> T { return wrapping(a) + wrapping(b); });
  });
}

NNCLI_KERNEL(matmul_integers, MatMulArgs) {
  (args.element_bytes == 4 ? multiply<uint32_t> : multiply<uint64_t>)(args, context, tile);
}

}  // namespace NNCLI_ISA

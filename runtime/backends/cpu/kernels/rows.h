// Multiplies one query by keys, and its scores by values, reading both in place.
//
// These matrix-vector products serve attention when there are too few queries to repay packing.
#pragma once

#include "float16.h"

namespace NNCLI_ISA {

// Rows of this type must be whole vectors.
struct Float16 {
  uint16_t bits;
};

NNCLI_INLINE Floats load_row(const float* from, int64_t count) { return load(from, count); }
NNCLI_INLINE Floats load_row(const Float16* from, int64_t) { return load_float16(from); }

// This prefetches what comes next, `step` bytes for each row that is read.
struct Lookahead {
  const char* next = nullptr;
  int64_t step = 0;

  NNCLI_INLINE void advance() {
    for (int64_t at = 0; at < step; at += 64) __builtin_prefetch(next + at, 0, 2);
    next += step;
  }
};

// Sets scores[i] to the dot product of the query and row i. It writes whole vectors.
template <class T>
NNCLI_INLINE void dot_rows(float* scores, const float* query, const T* rows, int64_t count,
                           int64_t stride, int64_t depth, Lookahead ahead = {}) {
  for_vectors(count, [&](int64_t first, int64_t taken) NNCLI_INLINE_LAMBDA {
    Floats sums[kLanes] = {};
    // Four vectors of a row are read at a time, since the processor foresees only reads in order.
    int64_t done = 0;
    for (; done + 4 * kLanes <= depth; done += 4 * kLanes) {
      Floats q[4];
      NNCLI_UNROLL
      for (int v = 0; v < 4; ++v) q[v] = load(query + done + v * kLanes);
      const T* row = rows + first * stride + done;
      NNCLI_UNROLL
      for (int i = 0; i < kLanes; ++i, row += stride) {
        if (i >= taken) break;
        NNCLI_UNROLL
        for (int v = 0; v < 4; ++v)
          sums[i] = fma(q[v], load_row(row + v * kLanes, kLanes), sums[i]);
        if (!done) ahead.advance();
      }
    }
    for_vectors(depth - done, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      const Floats q = load(query + done + at, n);
      NNCLI_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (i < taken)
          sums[i] = fma(q, load_row(rows + (first + i) * stride + done + at, n), sums[i]);
    });
    store(scores + first, sums_of(sums));
    for (int64_t i = 0; !done && i < taken; ++i) ahead.advance();
  });
}

template <int V, class T>
NNCLI_INLINE void add_columns(float* y, const float* weights, const T* rows, int64_t count,
                              int64_t stride, int64_t last, Lookahead ahead) {
  Floats sums[V];
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v) sums[v] = load(y + v * kLanes, v < V - 1 ? kLanes : last);
  for (int64_t i = 0; i < count; ++i, rows += stride, ahead.advance()) {
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v)
      sums[v] =
          fma(splat(weights[i]), load_row(rows + v * kLanes, v < V - 1 ? kLanes : last), sums[v]);
  }
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v) store(y + v * kLanes, sums[v], v < V - 1 ? kLanes : last);
}

// Adds each row times its weight to y.
template <class T>
NNCLI_INLINE void add_rows(float* y, const float* weights, const T* rows, int64_t count,
                           int64_t stride, int64_t depth, Lookahead ahead = {}) {
  int64_t at = 0;
  for (; at + 8 * kLanes <= depth; at += 8 * kLanes, ahead = {})
    add_columns<8>(y + at, weights, rows + at, count, stride, kLanes, ahead);
  for (; at + 4 * kLanes <= depth; at += 4 * kLanes, ahead = {})
    add_columns<4>(y + at, weights, rows + at, count, stride, kLanes, ahead);
  for (; at < depth; at += kLanes, ahead = {})
    add_columns<1>(y + at, weights, rows + at, count, stride, depth - at, ahead);
}

}  // namespace NNCLI_ISA

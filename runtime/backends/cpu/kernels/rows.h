// Multiplies one query by keys, and its scores by values, reading both in place.
//
// These matrix-vector products serve attention when there are too few queries to repay packing.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

// This prefetches what comes next, `step` bytes for each row that is read.
struct Lookahead {
  const char* next = nullptr;
  int64_t step = 0;

  NNCLI_INLINE void advance() {
    for (int64_t at = 0; at < step; at += 64) __builtin_prefetch(next + at);
    next += step;
  }
};

// Sets scores[i] to the dot product of the query and row i. It writes whole vectors.
NNCLI_INLINE void dot_rows(float* scores, const float* query, const float* rows, int64_t count,
                           int64_t stride, int64_t depth, Lookahead ahead = {}) {
  for_vectors(count, [&](int64_t first, int64_t taken) NNCLI_INLINE_LAMBDA {
    Floats sums[kLanes] = {};
    for_vectors(depth, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      const Floats q = load(query + at, n);
      NNCLI_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (i < taken) sums[i] = fma(q, load(rows + (first + i) * stride + at, n), sums[i]);
    });
    store(scores + first, sums_of(sums));
    for (int64_t i = 0; i < taken; ++i) ahead.advance();
  });
}

template <int V>
NNCLI_INLINE void add_columns(float* y, const float* weights, const float* rows, int64_t count,
                              int64_t stride, int64_t last, Lookahead ahead) {
  Floats sums[V];
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v) sums[v] = load(y + v * kLanes, v < V - 1 ? kLanes : last);
  for (int64_t i = 0; i < count; ++i, rows += stride, ahead.advance()) {
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v)
      sums[v] = fma(splat(weights[i]), load(rows + v * kLanes, v < V - 1 ? kLanes : last), sums[v]);
  }
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v) store(y + v * kLanes, sums[v], v < V - 1 ? kLanes : last);
}

// Adds each row times its weight to y.
NNCLI_INLINE void add_rows(float* y, const float* weights, const float* rows, int64_t count,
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

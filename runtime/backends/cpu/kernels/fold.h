// Reduces many vectors by pairwise summation, whose rounding error grows only with the logarithm of
// their number. Short ranges use four independent accumulators, which hides the latency.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

constexpr int64_t kFoldBlock = 64;

template <class Fetch, class Combine>
NNCLI_INLINE Floats fold_block(Range range, float start, Fetch fetch, Combine combine) {
  Floats parts[4] = {splat(start), splat(start), splat(start), splat(start)};
  int64_t i = range.begin;
  for (; i + 4 <= range.end; i += 4) {
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j) parts[j] = combine(parts[j], fetch(i + j));
  }
  for (; i < range.end; ++i) parts[0] = combine(parts[0], fetch(i));
  return combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
}

template <class Fetch, class Combine>
Floats fold_halves(Range range, float start, Fetch fetch, Combine combine) {
  if (range.size() <= kFoldBlock) return fold_block(range, start, fetch, combine);
  const int64_t middle = range.begin + round_up(range.size() / 2, kFoldBlock);
  const Floats first = fold_halves({range.begin, middle}, start, fetch, combine);
  return combine(first, fold_halves({middle, range.end}, start, fetch, combine));
}

// Combines fetch(i) for each i in the range.
template <class Fetch, class Combine>
NNCLI_INLINE Floats fold_vectors(Range range, float start, Fetch fetch, Combine combine) {
  return range.size() <= kFoldBlock ? fold_block(range, start, fetch, combine)
                                    : fold_halves(range, start, fetch, combine);
}

// Returns the sum of function(x) over a row.
template <class Function>
NNCLI_INLINE float sum_row(const float* x, int64_t length, Function function) {
  const int64_t rest = length % kLanes;
  Floats total = fold_vectors(
      {0, length / kLanes}, 0, [=](int64_t i) { return function(load(x + i * kLanes)); },
      [](Floats a, Floats b) { return a + b; });
  if (rest) total += first_lanes(function(load(x + length - rest, rest)), rest, 0);
  return sum_of(total);
}

}  // namespace NNCLI_ISA

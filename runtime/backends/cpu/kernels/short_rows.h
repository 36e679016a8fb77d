// Serves kernels that work along an axis whose rows are too short to fill a vector.
//
// Such a kernel transposes a block of rows within the L1 cache, which gives each row a lane. It
// then runs the code that it has for an outer axis, where the lanes never meet.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

// A transposed block has at most this many elements, so a vector of rows fits if none is wider
// than kWidestTransposedRow.
constexpr int64_t kBlockElements = 2048;
static_assert(kWidestTransposedRow * kLanes <= kBlockElements);

// Calls body(block, first row, count) for a tile's share of [rows, width], in blocks that are
// transposed to [width, count].
template <class T, class Body>
NNCLI_INLINE void for_transposed_rows(const T* x, int64_t rows, int64_t width, Tile tile,
                                      Body body) {
  alignas(64) T block[kBlockElements];
  const int64_t most = kBlockElements / width / kLanes * kLanes;
  for (auto [first, end] = share(rows, tile, kLanes); first < end; first += most) {
    const int64_t count = lesser(most, end - first);
    copy_block(sizeof(T), block, x + first * width, width, count, 1, width);
    body(block, first, count);
  }
}

// Undoes the transposition, for a result of [width, count].
template <class T>
NNCLI_INLINE void store_rows(T* y, const T* block, int64_t width, int64_t count) {
  copy_block(sizeof(T), y, block, count, width, 1, count);
}

// Returns whether [outer, length, inner] has enough rows, of at most `widest` elements, and too few
// columns for the lanes.
template <class Args>
NNCLI_INLINE bool has_short_rows(const Args& args, int64_t widest) {
  return args.outer >= kLanes && args.inner < kLanes && args.length * args.inner <= widest;
}

}  // namespace NNCLI_ISA

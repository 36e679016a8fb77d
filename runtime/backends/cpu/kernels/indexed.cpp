// Implements gathers and scatters, with the addressing that workloads/indexing.py describes.
//
// Indices come from the data, so each is checked here, and a bad one fails the run.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

// Calls move(item, entry) for a tile's share of the loops, with offsets into the items and the
// table.
template <class Index, class Move>
void for_each_index(const IndexedArgs& args, const Loops& loops, const Index* indices,
                    const Context& context, Tile tile, Move move) {
  const int64_t depth = args.depth, length = args.lengths[0], stride = args.strides[0];
  for_sheets(loops, tile, [&](const Sheet sheet) {
    const int64_t item_step = sheet.column_strides[0], index_step = sheet.column_strides[1],
                  entry_step = sheet.column_strides[2];
    for (int64_t row = 0; row < sheet.rows; ++row) {
      const auto start = [&](int i) { return sheet.offsets[i] + row * sheet.row_strides[i]; };
      int64_t item = start(0), at = start(1), base = start(2);
      for (int64_t left = sheet.columns; left--;
           item += item_step, at += index_step, base += entry_step) {
        // Most indices have one number, which is not negative.
        if (depth == 1 && uint64_t(indices[at]) < uint64_t(length)) {
          move(item, base + indices[at] * stride);
          continue;
        }
        int64_t entry = base;
        for (int64_t axis = 0; axis < depth; ++axis) {
          int64_t index = indices[at + axis];
          if (index < 0) index += args.lengths[axis];
          if (uint64_t(index) >= uint64_t(args.lengths[axis]))
            return context.fail(indices[at + axis]);
          entry += index * args.strides[axis];
        }
        move(item, entry);
      }
    }
  });
}

template <class Move>
void for_each_index(const IndexedArgs& args, const Loops& loops, int64_t first_index,
                    const Context& context, Tile tile, Move move) {
  if (args.wide_indices)
    for_each_index(args, loops, context.at<int64_t>(args.indices) + first_index, context, tile,
                   move);
  else
    for_each_index(args, loops, context.at<int32_t>(args.indices) + first_index, context, tile,
                   move);
}

// Returns whether each row of the output gathers from one contiguous row of the table.
bool is_along_rows(const IndexedArgs& args) {
  const auto step = [&](int operand) { return args.loops.strides[operand][args.loops.rank - 1]; };
  return args.wide_indices && args.depth == 1 && args.strides[0] == 1 && step(0) == 1 &&
         step(1) == 1 && !step(2);
}

// The hardware cannot prefetch reads in random order, so the table's next row is prefetched here.
template <class T>
void gather_in_rows(const IndexedArgs& args, const Context& context, Tile tile) {
  const int64_t length = args.lengths[0];
  for_sheets(args.loops, tile, [&](const Sheet sheet) {
    const int64_t pace = lesser<int64_t>(divide_up(length, sheet.columns), 64 / sizeof(T));
    for (int64_t row = 0; row < sheet.rows; ++row) {
      const auto start = [&](int i) { return sheet.offsets[i] + row * sheet.row_strides[i]; };
      T* y = context.at<T>(args.items) + start(0);
      const int64_t* indices = context.at<int64_t>(args.indices) + start(1);
      const T *x = context.at<T>(args.table) + start(2), *next = x + sheet.row_strides[2];
      for (int64_t i = 0; i < sheet.columns; ++i, next += pace) {
        int64_t index = indices[i];
        if (__builtin_expect(uint64_t(index) >= uint64_t(length), 0)) {
          if (index >= 0 || (index += length) < 0) return context.fail(indices[i]);
        }
        y[i] = load_as<T>(x + index);
        __builtin_prefetch(next);
      }
    }
  });
}

// No two tiles may update one element. They split the outermost loop if that moves through the
// table, and otherwise each run.
template <class T, class Combine>
void scatter_with(const IndexedArgs& args, const Context& context, Tile tile, Combine combine) {
  Loops loops = args.loops;
  const bool by_loop = loops.strides[2][0];
  const Range part = by_loop ? share(loops.sizes[0], tile) : Range{0, loops.sizes[0]};
  const Range run = by_loop ? Range{0, args.run} : share(args.run, tile, 64);
  if (!part.size() || !run.size()) return;
  loops.sizes[0] = part.size();
  const T* items = context.at<T>(args.items) + part.begin * loops.strides[0][0] + run.begin;
  T* table = context.at<T>(args.table) + part.begin * loops.strides[2][0] + run.begin;
  for_each_index(args, loops, part.begin * loops.strides[1][0], context, {0, 1},
                 [=, count = run.size()](int64_t item, int64_t entry) {
                   T* __restrict to = table + entry;
                   const T* __restrict from = items + item;
                   if (count == 1) return void(*to = combine(*to, *from));
                   for (int64_t i = 0; i < count; ++i) to[i] = combine(to[i], from[i]);
                 });
}

}  // namespace

NNCLI_KERNEL(gather, IndexedArgs) {
  uint8_t* items = context.at<uint8_t>(args.items);
  const uint8_t* table = context.at<uint8_t>(args.table);
  const int64_t size = args.element_bytes, run = args.run * size;
  if (args.run != 1)
    return for_each_index(args, args.loops, 0, context, tile, [=](int64_t item, int64_t entry) {
      copy_bytes(items + item * size, table + entry * size, run);
    });
  with_width(size, [&](auto zero) {
    using T = decltype(zero);
    if (is_along_rows(args)) return gather_in_rows<T>(args, context, tile);
    for_each_index(args, args.loops, 0, context, tile, [=](int64_t item, int64_t entry) {
      reinterpret_cast<T*>(items)[item] = load_as<T>(table + entry * sizeof(T));
    });
  });
}

NNCLI_KERNEL(scatter, IndexedArgs) {
  if (args.op == Op())
    return with_width(args.element_bytes, [&](auto zero) {
      using T = decltype(zero);
      scatter_with<T>(args, context, tile, [](T, T update) { return update; });
    });
  with_type(args.type, [&](auto zero) {
    using T = decltype(zero);
    with_combination<T>(args.op,
                        [&](auto combine) { scatter_with<T>(args, context, tile, combine); });
  });
}

// Writes the indices by which a gather reverses the first `length` steps of each sequence.
NNCLI_KERNEL(reverse_positions, ReversalArgs) {
  int64_t* positions = context.at<int64_t>(args.positions);
  for (int64_t item = 0; item < args.batch; ++item) {
    const int64_t length = context.at<int64_t>(args.lengths)[item];
    if (length < 0 || length > args.steps) return context.fail(length);
    for (int64_t at = 0; at < args.steps; ++at) *positions++ = at < length ? length - 1 - at : at;
  }
}

}  // namespace NNCLI_ISA

// Decision trees. Several walks take their steps in turn, without a branch, so that their loads
// overlap. Numbers become integer keys of the same order, twice: with NaN lowest, and highest.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

constexpr int64_t kLeaf = int64_t(0x7FF8) << 48, kNan = (int64_t(0x7FF0) << 48) + 1;
constexpr int kWalks = 8;

// A leaf is its own child. Its threshold is above every key: kLeaf plus its first weight's index.
struct TreeNode {
  int64_t threshold;
  uint32_t feature, child;
};

struct Weight {
  double value;
  uint32_t column, is_last;
};

template <class T>
struct Walker {
  const TreesArgs& args;
  const TreeNode* nodes = reinterpret_cast<const TreeNode*>(args.nodes);
  const Weight* weights = reinterpret_cast<const Weight*>(args.weights);

  NNCLI_INLINE void add_leaf(T* y, uint32_t leaf) const {
    const Weight* weight = weights + (nodes[leaf].threshold - kLeaf);
    do {
      const T value = weight->value, old = y[weight->column];
      const bool replaces = old != old || (args.takes_largest ? value > old : value < old);
      y[weight->column] = args.adds ? old + value : replaces ? value : old;
    } while (!weight++->is_last);
  }

  // Each further walk is so many trees and rows on from the first.
  template <int Count, int Trees, int Rows>
  NNCLI_INLINE void walk(int64_t tree, const int64_t* keys, int64_t stride, T* y) const {
    uint32_t at[Count];
    for (int i = 0; i < Count; ++i) at[i] = tree + i * Trees;
    for (bool goes_on = true; goes_on;) {
      NNCLI_UNROLL
      for (int i = 0; i < 2 * Count; ++i) {
        const TreeNode& node = nodes[at[i % Count]];
        at[i % Count] =
            node.child + (keys[node.feature * stride + i % Count * Rows] > node.threshold);
      }
      int64_t all = kLeaf;
      NNCLI_UNROLL
      for (int i = 0; i < Count; ++i) all = lesser(all, nodes[at[i]].threshold);
      goes_on = all < kLeaf;
    }
    for (int i = 0; i < Count; ++i) add_leaf(y + i * Rows * args.columns, at[i]);
  }

  // As [feature, NaN goes right, row].
  void make_keys(int64_t* keys, const T* x, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row, x += args.row_length, ++keys) {
      keys[0] = 0;
      for (int64_t feature = 0; feature < args.features; ++feature) {
        const int64_t bits = __builtin_bit_cast(int64_t, double(x[feature]));
        const int64_t size = bits & INT64_MAX, key = bits < 0 ? -size : size;
        keys[2 * feature * rows] = size >= kNan ? -kNan : key;
        keys[(2 * feature + 1) * rows] = size >= kNan ? kNan : key;
      }
    }
  }

  // A row's weights are combined in the trees' order.
  void run(const Context& context, Range range) const {
    int64_t* keys = reinterpret_cast<int64_t*>(context.scratch);
    for (int64_t first = range.begin, rows; first < range.end; first += rows) {
      rows = lesser(args.rows_at_once, range.end - first);
      rows = rows < kWalks ? 1 : rows / kWalks * kWalks;
      T* y = context.at<T>(args.y) + first * args.columns;
      for (int64_t i = 0; i < rows * args.columns; ++i) y[i] = args.adds ? 0 : __builtin_nan("");
      make_keys(keys, context.at<T>(args.x) + first * args.row_length, rows);
      int64_t tree = 0;
      for (; rows > 1 && tree < args.trees; ++tree)
        for (int64_t row = 0; row < rows; row += kWalks)
          walk<kWalks, 0, 1>(tree, keys + row, rows, y + row * args.columns);
      for (; tree + kWalks <= args.trees; tree += kWalks) walk<kWalks, 1, 0>(tree, keys, 1, y);
      for (; tree < args.trees; ++tree) walk<1, 0, 0>(tree, keys, 1, y);
      for (int64_t i = 0; i < rows * args.columns && !args.adds; ++i)
        y[i] = y[i] == y[i] ? y[i] : 0;
    }
  }
};

}  // namespace

NNCLI_KERNEL(walk_trees, TreesArgs) {
  const Range rows = share(args.rows, tile, kWalks);
  args.is_double ? Walker<double>{args}.run(context, rows) : Walker<float>{args}.run(context, rows);
}

}  // namespace NNCLI_ISA

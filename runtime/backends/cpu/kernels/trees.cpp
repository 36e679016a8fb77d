// Evaluates ensembles of decision trees. workloads/trees.py lays out the nodes.
//
// Several walks are interleaved, without a branch, so that their loads overlap. Each feature
// becomes two integer keys that sort as it does, one with NaN lowest and one with NaN highest. A
// node then needs a single comparison, whichever way it sends NaN.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// This many walks are interleaved, or more where the nodes outgrow the cache.
constexpr int kWalks = 8, kFarWalks = 24;
constexpr int64_t kScanRows = kScanVectors * kLanes;

template <class T>
struct Walker {
  const TreesArgs& args;
  const TreeNode* nodes = args.nodes;
  const LeafWeight* weights = args.weights;

  NNCLI_INLINE void add_leaf(T* y, uint32_t leaf) const {
    const LeafWeight* weight = weights + (nodes[leaf].threshold - kLeafKey);
    do {
      const T value = weight->value, old = y[weight->column];
      const bool replaces = old != old || (args.takes_largest ? value > old : value < old);
      y[weight->column] = args.adds ? old + value : replaces ? value : old;
    } while (!weight++->is_last);
  }

  // Interleaves `Count` walks, each `Trees` trees and `Rows` rows on from the one before.
  template <int Count, int Trees, int Rows>
  NNCLI_INLINE void walk(int64_t tree, const int64_t* keys, int64_t stride, T* y) const {
    uint32_t at[Count];
    for (int i = 0; i < Count; ++i) at[i] = tree + i * Trees;
    for (bool has_branches = true; has_branches;) {
      NNCLI_UNROLL
      for (int i = 0; i < 2 * Count; ++i) {
        const TreeNode& node = nodes[at[i % Count]];
        at[i % Count] =
            node.child + (keys[node.feature * stride + i % Count * Rows] > node.threshold);
      }
      int64_t all = kLeafKey;
      NNCLI_UNROLL
      for (int i = 0; i < Count; ++i) all = lesser(all, nodes[at[i]].threshold);
      has_branches = all < kLeafKey;
    }
    for (int i = 0; i < Count; ++i) add_leaf(y + i * Rows * args.columns, at[i]);
  }

  // Writes the keys as [feature, whether NaN goes right, row]. A Number is as wide as a Key.
  template <class Number, class Key>
  void make_keys(Key* keys, const T* x, int64_t rows, int64_t stride) const {
    const Key nan = __builtin_bit_cast(Key, Number(kInfinity)) + 1;
    for (int64_t row = 0; row < rows; ++row, x += args.row_length, ++keys) {
      keys[0] = 0;
      for (int64_t feature = 0; feature < args.features; ++feature) {
        const Key bits = __builtin_bit_cast(Key, Number(x[feature]));
        const Key magnitude = bits & ~(uint64_t(1) << (8 * sizeof(Key) - 1)),
                  key = bits < 0 ? -magnitude : magnitude;
        keys[2 * feature * stride] = magnitude >= nan ? -nan : key;
        keys[(2 * feature + 1) * stride] = magnitude >= nan ? nan : key;
      }
    }
  }

  void walk_all(char* scratch, const T* x, int64_t rows, T* y) const {
    int64_t *keys = reinterpret_cast<int64_t*>(scratch), tree = 0;
    make_keys<double>(keys, x, rows, rows);
    for (; rows > 1 && tree < args.trees; ++tree)
      for (int64_t row = 0; row < rows; row += kWalks)
        walk<kWalks, 0, 1>(tree, keys + row, rows, y + row * args.columns);
    for (; args.is_large && tree + kFarWalks <= args.trees; tree += kFarWalks)
      walk<kFarWalks, 1, 0>(tree, keys, 1, y);
    for (; tree + kWalks <= args.trees; tree += kWalks) walk<kWalks, 1, 0>(tree, keys, 1, y);
    for (; tree < args.trees; ++tree) walk<1, 0, 0>(tree, keys, 1, y);
  }

  // Small trees are quicker to scan: each row has a lane, and is tested against every branch.
  void scan_all(char* scratch, const T* x, int64_t rows, T* y) const {
    int32_t* keys = reinterpret_cast<int32_t*>(scratch);
    __builtin_memset(keys, 0, greater<int64_t>(args.features, 1) * 8 * kScanRows);
    make_keys<float>(keys, x, rows, kScanRows);
    const ScannedBranch* branch = args.branches;
    for (int32_t tree = 0; tree < args.trees; ++tree) {
      Ints at[kScanVectors];
      NNCLI_UNROLL
      for (int v = 0; v < kScanVectors; ++v) at[v] = splat(tree);
      for (const ScannedBranch* end = branch + args.branch_counts[tree]; branch < end; ++branch) {
        const int32_t* row_keys = keys + branch->feature * kScanRows;
        const Ints here = splat(branch->path), threshold = splat(branch->threshold);
        const Ints right = splat(branch->right_path);
        NNCLI_UNROLL
        for (int v = 0; v < kScanVectors; ++v)
          at[v] =
              (at[v] == here) & (load_as<Ints>(row_keys + v * kLanes) > threshold) ? right : at[v];
      }
      int32_t paths[kScanRows];
      NNCLI_UNROLL
      for (int v = 0; v < kScanVectors; ++v) __builtin_memcpy(paths + v * kLanes, &at[v], kBytes);
      if (args.path_weights)
        for (int64_t row = 0; row < rows; ++row) y[row] += args.path_weights[paths[row]];
      else
        for (int64_t row = 0; row < rows; ++row)
          add_leaf(y + row * args.columns, args.path_leaves[paths[row]]);
    }
  }

  // A row's weights are combined in the trees' order.
  void run(const Context& context, Range range) const {
    for (int64_t first = range.begin, rows; first < range.end; first += rows) {
      rows = range.end - first;
      const bool scans = args.branch_counts && rows > kScanRows / 2;
      rows = lesser(scans ? kScanRows : args.rows_at_once, rows);
      if (!scans) rows = rows < kWalks ? 1 : rows / kWalks * kWalks;
      const T* x = context.at<T>(args.x) + first * args.row_length;
      T* y = context.at<T>(args.y) + first * args.columns;
      for (int64_t i = 0; i < rows * args.columns; ++i) y[i] = args.adds ? 0 : __builtin_nan("");
      scans ? scan_all(context.scratch, x, rows, y) : walk_all(context.scratch, x, rows, y);
      for (int64_t i = 0; i < rows * args.columns && !args.adds; ++i)
        y[i] = y[i] == y[i] ? y[i] : 0;
    }
  }
};

}  // namespace

NNCLI_KERNEL(walk_trees, TreesArgs) {
  const Range rows = share(args.rows, tile, kScanRows);
  args.is_double ? Walker<double>{args}.run(context, rows) : Walker<float>{args}.run(context, rows);
}

}  // namespace NNCLI_ISA

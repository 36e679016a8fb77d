"""Runs ensembles of decision trees.

The kernel has two algorithms, neither of which branches on the data. A walk follows several rows or
trees at once, so that their loads overlap. A scan, for small trees and many rows, gives each row a
vector lane and tests it against every branch. Both compare integer keys that sort as the floats do,
with NaN placed on the side that each branch asks for.
"""

from typing import Any, Final

import numpy as np

from ....memory.store import Blob
from ....network import Array, Node, require
from ....network.layers import Reduction
from ....network.layers.tabular import Trees
from ...views import View
from ..arguments.structs import Float64, Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload

# A leaf's threshold starts from this, which is above the key of every float64.
LEAF_KEY: Final = 0x7FF8_0000_0000_0000
# A scan takes this many vectors of rows at once.
SCAN_VECTORS: Final = 4
# The keys of the rows that are walked together take this much, and so stay in the cache.
_KEY_BYTES = 2**17
_MAX_WALKED_ROWS = 1024
# Scanning pays while a tree has up to this many branches for each lane.
_SCANNED_BRANCHES_PER_LANE = 8
_MAX_SCANNED_DEPTH = 64
_CACHED_BYTES = 2**20


class TreeNode(Struct):
    """A row goes to `child`, or to the node after that if its key exceeds the threshold.

    A leaf is its own child. Its threshold is LEAF_KEY plus the index of its first weight.
    """

    threshold: int
    feature: Int32  # This is twice the feature's index, plus 1 if NaN goes right.
    child: Int32


class LeafWeight(Struct):
    value: Float64
    column: Int32
    is_last: Int32


class ScannedBranch(Struct):
    """A row that is on `path` moves to `right_path` if its key exceeds the threshold.

    A path leads from a root, or from a right child, down the left children to a leaf.
    """

    threshold: Int32
    feature: Int32
    path: Int32
    right_path: Int32


class TreesArgs(Struct):
    x: View
    y: View
    nodes: Blob[TreeNode]
    weights: Blob[LeafWeight]
    rows: int
    rows_at_once: int
    row_length: int
    features: int
    trees: int
    columns: int
    is_double: bool
    # If the nodes outgrow the cache, more walks must overlap to hide the latency.
    is_large: bool
    adds: bool
    takes_largest: bool
    # These serve a scan. The paths have weights only if each leaf adds just one, to one column.
    branches: Blob[ScannedBranch] | None = None
    branch_counts: Blob[np.int32] | None = None
    path_leaves: Blob[np.int32] | None = None
    path_weights: Blob[np.float32] | None = None


@np.errstate(over="ignore")
def _keys(thresholds: Array, dtype: type) -> Array:
    """Return the key of the largest float of this dtype that is at most each threshold.

    Keys are integers that sort as the floats do. A NaN threshold's key is below every number's.
    """
    numbers: Array = thresholds.astype(dtype)
    numbers = np.where(numbers > thresholds, np.nextafter(numbers, dtype(-np.inf)), numbers)
    magnitudes = np.abs(numbers).view(f"i{numbers.itemsize}")
    lowest = -dtype(np.inf).view(magnitudes.dtype) - 1
    return np.where(np.isnan(numbers), lowest, np.where(numbers < 0, -magnitudes, magnitudes))


def _paths(links: Array, count: int, max_branches: int) -> tuple[Array, Array] | None:
    """Return the branches to scan and each path's leaf, or None if the trees are too large.

    A branch is a row of its tree, its node, its path and its right child's path. Each tree's
    branches are adjacent, with parents before their children.
    """
    trees = nodes = paths = leaves = np.arange(count)
    levels: list[Array] = []
    while len(leaves) <= count + max_branches and len(levels) < _MAX_SCANNED_DEPTH:
        is_branch = links[nodes, 0] >= 0
        trees, nodes, paths = trees[is_branch], nodes[is_branch], paths[is_branch]
        rights, children = len(leaves) + np.arange(len(nodes)), links[nodes, 2]
        levels.append(np.stack([trees, nodes, paths, rights], 1))
        if not len(nodes):
            branches = np.concatenate(levels)
            return branches[np.argsort(branches[:, 0], kind="stable")], leaves
        leaves = np.concatenate([leaves, children + 1])
        leaves[paths] = children
        trees, paths = np.r_[trees, trees], np.r_[paths, rights]
        nodes = np.r_[children, children + 1]
    return None


@workload(Trees)
class TreesWorkload(Workload[Trees]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if node.output.dtype in (np.float32, np.float64) else "it takes only floats"

    def prepare(self) -> None:
        links, thresholds, targets, values = (t.numbers for t in self.node.operands[1:])
        # A branch's flag says whether NaN goes right, and a leaf's counts its weights.
        features, flags, firsts = links.T.astype(np.int64)
        is_leaf = features < 0
        require((firsts + flags)[is_leaf].max(initial=0) <= len(values), "a leaf lacks its weights")
        # The last weight serves the leaves that have none.
        weights = np.zeros(len(values) + 1, dtype_of(LeafWeight))
        weights["value"][:-1], weights["value"][-1] = values, 0 if self._adds else np.nan
        weights["column"][:-1] = targets
        firsts = np.where(is_leaf & (flags == 0), len(values), firsts)
        weights["is_last"][(firsts + np.maximum(flags, 1) - 1)[is_leaf]] = 1
        nodes = np.zeros(len(links), dtype_of(TreeNode))
        nodes["threshold"] = np.where(is_leaf, LEAF_KEY + firsts, _keys(thresholds, np.float64))
        nodes["feature"] = np.where(is_leaf, 0, 2 * features + flags)
        nodes["child"] = np.where(is_leaf, np.arange(len(links)), firsts)
        tables = {"nodes": nodes, "weights": weights}
        count = self.layer.count
        max_branches = count * _SCANNED_BRANCHES_PER_LANE * self.machine.lanes
        if self.y.dtype == np.float32 and (scan := _paths(links, count, max_branches)):
            (trees, branch_nodes, paths, right_paths), leaves = scan[0].T, scan[1]
            branches = tables["branches"] = np.zeros(len(trees), dtype_of(ScannedBranch))
            branches["threshold"] = _keys(thresholds[branch_nodes], np.float32)
            branches["feature"] = nodes["feature"][branch_nodes]
            branches["path"], branches["right_path"] = paths, right_paths
            tables["branch_counts"] = np.bincount(trees, minlength=count).astype(np.int32)
            tables["path_leaves"] = leaves.astype(np.int32)
            if self._adds and self.layer.columns == 1 and flags[leaves].max() <= 1:
                tables["path_weights"] = weights["value"][firsts[leaves]].astype(np.float32)
        self._tables: dict[str, Any] = {key: self.store.pack(x) for key, x in tables.items()}
        self._is_large = nodes.nbytes > _CACHED_BYTES

    @property
    def _adds(self) -> bool:
        return self.layer.reduction is Reduction.SUM

    def plan(self, plan: Planner) -> None:
        layer, x = self.layer, plan.dense(plan.view(self.x))
        rows, length = x.shape
        # Scratch has two keys for each feature of a row: of 8 bytes in a walk, and 4 in a scan.
        keys_per_row = 2 * max(layer.features, 1)
        at_once = min(max(_KEY_BYTES // (8 * keys_per_row), 8), _MAX_WALKED_ROWS)
        args = TreesArgs(
            x=x,
            y=plan.output(self.y),
            rows=rows,
            rows_at_once=at_once,
            row_length=length,
            features=layer.features,
            trees=layer.count,
            columns=layer.columns,
            is_double=x.dtype == np.float64,
            adds=self._adds,
            is_large=self._is_large,
            takes_largest=layer.reduction is Reduction.MAX,
            **self._tables,
        )
        tiles = plan.tiles(rows * layer.count * 30, (rows + 63) // 64)
        scratch = keys_per_row * max(8 * at_once, 4 * SCAN_VECTORS * self.machine.lanes)
        plan.step("walk_trees", args, tiles, scratch)

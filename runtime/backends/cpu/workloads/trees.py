"""Ensembles of decision trees."""

from typing import Any

import numpy as np

from ....memory.store import Blob
from ....network import Array, Node, require
from ....network.layers import Reduction
from ....network.layers.tabular import Trees
from ...views import View
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload

# As trees.cpp has them.
_NODE = np.dtype([("threshold", "i8"), ("feature", "u4"), ("child", "u4")], align=True)
_WEIGHT = np.dtype([("value", "f8"), ("column", "u4"), ("is_last", "u4")], align=True)
_LEAF = 0x7FF8 << 48
_SCANNED_VECTORS = 4
# The keys of so many bytes' worth of rows stay in the cache while each tree is walked.
_KEY_BYTES, _MOST_ROWS = 2**17, 1024
# Scanning pays up to so many branches in a tree, for each lane.
_BRANCHES_A_LANE = 8
_DEEPEST_SCANNED = 64
_CACHED_BYTES = 2**20


class TreesArgs(Struct):
    x: View
    y: View
    nodes: Blob[np.int64]
    weights: Blob[np.int64]
    rows: int
    rows_at_once: int
    row_length: int
    features: int
    trees: int
    columns: int
    is_double: bool
    # Beyond the cache, more walks must overlap.
    is_large: bool
    adds: bool
    takes_largest: bool
    # For scanning. A path has a weight of its own where there is only one to add.
    branches: Blob[np.int32] | None = None
    branch_counts: Blob[np.int32] | None = None
    path_leaves: Blob[np.int32] | None = None
    path_weights: Blob[np.float32] | None = None


@np.errstate(over="ignore")
def _keys(thresholds: Array, dtype: type) -> Array:
    """Integers in the order of the largest such floats that pass. NaN's is below all of them."""
    numbers: Array = thresholds.astype(dtype)
    numbers = np.where(numbers > thresholds, np.nextafter(numbers, dtype(-np.inf)), numbers)
    sizes = np.abs(numbers).view(f"i{numbers.itemsize}")
    lowest = -dtype(np.inf).view(sizes.dtype) - 1
    return np.where(np.isnan(numbers), lowest, np.where(numbers < 0, -sizes, sizes))


def _paths(links: Array, count: int, most: int) -> tuple[Array, Array] | None:
    """Each branch's tree, node, path and right child's path, parents first; and each path's leaf.

    None if there are more branches than `most`.
    """
    trees = nodes = paths = leaves = np.arange(count)
    levels: list[Array] = []
    while len(leaves) <= count + most and len(levels) < _DEEPEST_SCANNED:
        is_branch = links[nodes, 0] >= 0
        trees, nodes, paths = trees[is_branch], nodes[is_branch], paths[is_branch]
        rights, children = len(leaves) + np.arange(len(nodes)), links[nodes, 2]
        levels.append(np.stack([trees, nodes, paths, rights], 1))
        if not len(nodes):
            branches = np.concatenate(levels)
            return branches[np.argsort(branches[:, 0], kind="stable")], leaves
        leaves = np.concatenate([leaves, children + 1])
        leaves[paths] = children
        trees, nodes, paths = (
            np.r_[trees, trees],
            np.r_[children, children + 1],
            np.r_[paths, rights],
        )
    return None


@workload(Trees)
class WalkWorkload(Workload[Trees]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if node.output.dtype in (np.float32, np.float64) else "it takes only floats"

    def prepare(self) -> None:
        links, thresholds, targets, values = (t.numbers for t in self.node.operands[1:])
        features, flags, firsts = links.T.astype(np.int64)
        is_leaf = features < 0
        require((firsts + flags)[is_leaf].max(initial=0) <= len(values), "a leaf lacks its weights")
        # The last weight serves the leaves that have none.
        weights = np.zeros(len(values) + 1, _WEIGHT)
        weights["value"][:-1], weights["value"][-1] = values, 0 if self._adds else np.nan
        weights["column"][:-1] = targets
        firsts = np.where(is_leaf & (flags == 0), len(values), firsts)
        weights["is_last"][(firsts + np.maximum(flags, 1) - 1)[is_leaf]] = 1
        nodes = np.zeros(len(links), _NODE)
        nodes["threshold"] = np.where(is_leaf, _LEAF + firsts, _keys(thresholds, np.float64))
        nodes["feature"] = np.where(is_leaf, 0, 2 * features + flags)
        nodes["child"] = np.where(is_leaf, np.arange(len(links)), firsts)
        tables = {"nodes": nodes.view(np.int64), "weights": weights.view(np.int64)}
        count = self.layer.count
        most = count * _BRANCHES_A_LANE * self.machine.lanes
        if self.y.dtype == np.float32 and (scanned := _paths(links, count, most)):
            (trees, own, *paths), leaves = scanned[0].T, scanned[1]
            fields = _keys(thresholds[own], np.float32), nodes["feature"][own], *paths
            tables["branches"] = np.stack(fields, 1).astype(np.int32)
            tables["branch_counts"] = np.bincount(trees, minlength=count).astype(np.int32)
            tables["path_leaves"] = leaves.astype(np.int32)
            if self._adds and self.layer.columns == 1 and flags[leaves].max() <= 1:
                tables["path_weights"] = weights["value"][firsts[leaves]].astype(np.float32)
        self._tables: dict[str, Any] = {key: self.store.pack(x) for key, x in tables.items()}

    @property
    def _adds(self) -> bool:
        return self.layer.reduction is Reduction.SUM

    def plan(self, plan: Planner) -> None:
        layer, x = self.layer, plan.dense(plan.view(self.x))
        (rows, length), row_bytes = x.shape, 16 * max(layer.features, 1)
        at_once = min(max(_KEY_BYTES // row_bytes, 8), _MOST_ROWS)
        args = TreesArgs(
            x=x, y=plan.output(self.y), rows=rows, rows_at_once=at_once, row_length=length,
            features=layer.features, trees=layer.count, columns=layer.columns,
            is_double=x.dtype == np.float64, adds=self._adds,
            is_large=self.node.operands[1].static_size(0) * _NODE.itemsize > _CACHED_BYTES,
            takes_largest=layer.reduction is Reduction.MAX, **self._tables,
        )  # fmt: skip
        tiles = plan.tiles(rows * layer.count * 30, (rows + 63) // 64)
        scanned = _SCANNED_VECTORS * self.machine.lanes // 2  # whose keys are half as wide
        plan.step("walk_trees", args, tiles, max(at_once, scanned) * row_bytes)

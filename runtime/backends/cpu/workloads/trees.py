"""Ensembles of decision trees."""

from typing import Any

import numpy as np

from ....memory.store import Block
from ....network import Array, Node
from ....network.layers import Reduction
from ....network.layers.tabular import Trees
from ...views import View
from ..arguments import Struct
from ..planner import Planner
from .base import Workload, workload

# As trees.cpp has them.
_NODE = np.dtype([("threshold", "i8"), ("feature", "u4"), ("child", "u4")], align=True)
_WEIGHT = np.dtype([("value", "f8"), ("column", "u4"), ("is_last", "u4")], align=True)
_LEAF = 0x7FF8 << 48
# The keys of so many bytes' worth of rows stay in the cache while each tree is walked.
_KEY_BYTES, _MOST_ROWS = 2**17, 1024


class TreesArgs(Struct):
    x: View
    y: View
    nodes: Block[np.int64]
    weights: Block[np.int64]
    rows: int
    rows_at_once: int
    row_length: int
    features: int
    trees: int
    columns: int
    is_double: bool
    adds: bool
    takes_largest: bool


def _keys(numbers: Array) -> Array:
    """Integers in the order of these floats. A NaN threshold is below all of them."""
    bits = (numbers.astype(np.float64) + 0).view(np.int64)
    return np.where(
        np.isnan(numbers), -(0x7FF0 << 48) - 1, np.where(bits < 0, -(bits & 2**63 - 1), bits)
    )


@workload(Trees)
class Walk(Workload[Trees]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if node.output.dtype in (np.float32, np.float64) else "it takes only floats"

    def prepare(self) -> None:
        links, thresholds, targets, values = (t.numbers for t in self.node.operands[1:])
        features, flags, firsts = links.T.astype(np.int64)
        is_leaf = features < 0
        # The last weight serves the leaves that have none.
        weights = np.zeros(len(values) + 1, _WEIGHT)
        weights["value"], weights["column"] = [*values, 0 if self._adds else np.nan], [*targets, 0]
        firsts = np.where(is_leaf & (flags == 0), len(values), firsts)
        weights["is_last"][(firsts + np.maximum(flags, 1) - 1)[is_leaf]] = 1
        nodes = np.zeros(len(links), _NODE)
        nodes["threshold"] = np.where(is_leaf, _LEAF + firsts, _keys(thresholds))
        nodes["feature"] = np.where(is_leaf, 0, 2 * features + flags)
        nodes["child"] = np.where(is_leaf, np.arange(len(links)), firsts)
        self._tables: list[Block[Any]] = [
            self.store.pack(table.view(np.int64)) for table in (nodes, weights)
        ]

    @property
    def _adds(self) -> bool:
        return self.layer.reduction is Reduction.SUM

    def plan(self, plan: Planner) -> None:
        layer, x = self.layer, plan.dense(plan.view(self.x))
        (rows, length), row_bytes = x.shape, 16 * max(layer.features, 1)
        at_once = min(max(_KEY_BYTES // row_bytes, 8), _MOST_ROWS)
        args = TreesArgs(
            x=x, y=plan.output(self.y), nodes=self._tables[0], weights=self._tables[1], rows=rows,
            rows_at_once=at_once, row_length=length, features=layer.features, trees=layer.count,
            columns=layer.columns, is_double=x.dtype == np.float64, adds=self._adds,
            takes_largest=layer.reduction is Reduction.MAX,
        )  # fmt: skip
        tiles = plan.tiles(rows * layer.count * 30, (rows + 63) // 64)
        plan.step("walk_trees", args, tiles, at_once * row_bytes)

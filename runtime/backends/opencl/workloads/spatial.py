"""Pooling and resampling."""

from math import prod
from typing import Any

import numpy as np

from ....network import Array, Node, layers
from ...planning import BYTES_TO_MAKE_TAP
from ...reference.resize import axis_taps
from ..operands import Operand
from ..planner import ClPlanner
from ..programs import number
from .base import ClWorkload, pair

# A work item visits each of them, those in the padding too.
_MOST_TAPS = 2**20


class ClPoolWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if len(layer.kernel) not in (1, 2):
            return "it needs one or two spatial axes"
        if prod(layer.kernel) > _MOST_TAPS:
            return "its window is too large"
        return ClWorkload.refusal(node)

    def plan(self, plan: ClPlanner) -> None:
        layer, window = self.layer, self.layer.window
        batch, *sizes, channels = plan.shape(self.x)
        pads = np.array(window.pads(tuple(sizes), layer.kernel))
        counted = pads * bool(layer.count_padding)
        x, y = (
            plan.reshape(plan.real(self.x), (batch, *pair(sizes), channels)),
            plan.result(self.node),
        )
        plan.launch(
            "spatial", "pool", y.view.size, y, x, number(layer.pooling), channels,
            *map(pair, (sizes, y.view.shape[1:-1], layer.kernel, window.strides, window.dilations)),
            pair(pads[:, 0].tolist(), 0),
            pair((-counted[:, 0]).tolist(), 0),
            pair((counted[:, 1] + sizes).tolist()),
        )  # fmt: skip


class ClResizeWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if layer.coordinates is layers.Coordinates.CROP:
            return "it has no kernel that crops"
        return ClWorkload.refusal(node)

    def plan(self, plan: ClPlanner) -> None:
        before, after, given = plan.shape(self.x), plan.shape(self.y), self.node.input(1)
        scales = plan.sized(given).real_value().ravel().tolist() if given else None
        tables = {}
        for index, axis in enumerate(self.layer.axes):
            scale = scales[index] if scales else None
            plan.reserve(BYTES_TO_MAKE_TAP * after[axis])
            taps = axis_taps(self.layer, before[axis], after[axis], scale)
            tables[axis] = taps.indices, taps.weights
        resample(plan, self.node, plan.real(self.x), tables)


def resample(
    plan: ClPlanner, node: Node, x: Operand, tables: dict[int, tuple[Array, Array]]
) -> None:
    """Make the node's output. An axis's table has each new position's sources and weights."""
    if not tables:
        plan.bind(node.output, x)
    for done, (axis, (sources, weights)) in enumerate(tables.items(), 1):
        shape, (length, taps) = x.view.shape, sources.shape
        inner = prod(shape[axis + 1 :])
        lines = plan.reshape(x, (prod(shape[:axis]), shape[axis], inner))
        grown = (*shape[:axis], length, *shape[axis + 1 :])
        x = plan.result(node) if done == len(tables) else plan.new(grown)
        table = plan.constant(sources.astype(np.int32)), plan.constant(weights.astype(np.float32))
        plan.launch("spatial", "resample", x.view.size, x, lines, *table, taps, length, inner)

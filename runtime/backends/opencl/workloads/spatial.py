"""Pooling and resampling, with a work item for each output element.

Resampling is separable, so it takes one pass for each axis. The host makes that axis's table of
sources and weights, which keeps the many coordinate modes out of the kernel.
"""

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

# A work item visits every tap of its window, those in the padding too.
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
        geometry = sizes, y.view.shape[1:-1], layer.kernel, window.strides, window.dilations
        pads_before = pair(pads[:, 0].tolist(), 0)
        first_counted = pair((-counted[:, 0]).tolist(), 0)
        end_counted = pair((counted[:, 1] + sizes).tolist())
        arguments = *map(pair, geometry), pads_before, first_counted, end_counted
        pooling = number(layer.pooling)
        plan.launch("spatial", "pool", y.view.size, y, x, pooling, channels, *arguments)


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
    """Compute the node's output. An axis's table has each new index's sources and weights."""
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

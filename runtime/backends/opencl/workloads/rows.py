"""Layers that look along axes: reductions, softmax and normalization."""

from collections.abc import Iterable
from math import isqrt, prod

import numpy as np

from ....network.layers import Op
from ...views import Sizes
from ..operands import Operand
from ..planner import Argument, Planner
from ..programs import GROUP, number
from .base import Workload


def _gathered(shape: Sizes, axes: Iterable[int]) -> tuple[list[int], Sizes]:
    """An order of the axes with the chosen ones side by side, and its [outer, length, inner]."""
    chosen = sorted({axis % len(shape) for axis in axes})
    outer = list(range(chosen[0] if chosen else len(shape)))
    inner = [axis for axis in range(len(outer), len(shape)) if axis not in chosen]
    sizes = tuple(prod(shape[axis] for axis in part) for part in (outer, chosen, inner))
    return [*outer, *chosen, *inner], sizes


def _rows(plan: Planner, x: Operand, order: list[int], sizes: Sizes) -> Operand:
    return plan.reshape(x.seen_as(x.view.transposed(order)), sizes)


def _launch(plan: Planner, kernel: str, y: Operand, x: Operand, *arguments: Argument) -> None:
    outer, length, inner = x.view.shape
    # About the root of the length, where a work item's own part takes as long as joining the parts.
    row_items = min(1 << isqrt(length).bit_length() - 1, GROUP)
    plan.launch(
        "rows", kernel, outer * inner * row_items, row_items, length, inner, y, x, *arguments
    )


class Reduce(Workload):
    def plan(self, plan: Planner) -> None:
        shape, given = plan.shape(self.x), self.node.input(1)
        axes = plan.actual(given).ints if given else range(len(shape))
        x = _rows(plan, plan.real(self.x), *_gathered(shape, axes))
        _launch(plan, "reduce", plan.result(), x, number(self.layer.reduction))


class Softmax(Workload):
    def plan(self, plan: Planner) -> None:
        rows = _gathered(plan.shape(self.x), [self.layer.axis])
        x, y = (_rows(plan, one, *rows) for one in (plan.real(self.x), plan.result()))
        _launch(plan, "softmax", y, x, float(self.layer.beta), int(self.layer.log))


class Normalize(Workload):
    def plan(self, plan: Planner) -> None:
        layer, shape = self.layer, plan.shape(self.x)
        order, sizes = _gathered(shape, layer.axes)
        x, y = _rows(plan, plan.real(self.x), order, sizes), plan.new(sizes)
        _launch(plan, "normalize_rows", y, x, float(layer.epsilon), int(layer.center))
        y = plan.reshape(y, tuple(shape[axis] for axis in order))
        y = y.seen_as(y.view.transposed(np.argsort(order).tolist()))
        for op, factor in ((Op.MUL, self.node.input(1)), (Op.ADD, self.node.input(2))):
            if factor:
                plan.elementwise("binary", [y, y, plan.real(factor)], number(op))
        plan.bind(self.y, y)

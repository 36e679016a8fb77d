"""Layers that reduce along axes: reductions, softmax, normalization and attention.

Each sees its input as [outer, length, inner], and several work items share each row of `length`.
"""

from collections.abc import Iterable
from math import isqrt, prod

import numpy as np

from ....network import FLOAT32, Node
from ....network.layers import Op
from ...views import Sizes
from ..operands import Operand
from ..planner import Argument, ClPlanner
from ..programs import number
from .base import ClWorkload, plain_refusal


def _gathered(shape: Sizes, axes: Iterable[int]) -> tuple[list[int], Sizes]:
    """Return an order with the chosen axes side by side, and its [outer, length, inner]."""
    chosen = sorted({axis % len(shape) for axis in axes})
    outer = list(range(chosen[0] if chosen else len(shape)))
    inner = [axis for axis in range(len(outer), len(shape)) if axis not in chosen]
    sizes = tuple(prod(shape[axis] for axis in part) for part in (outer, chosen, inner))
    return [*outer, *chosen, *inner], sizes


def _rows(plan: ClPlanner, x: Operand, order: list[int], sizes: Sizes) -> Operand:
    return plan.reshape(x.seen_as(x.view.transposed(order)), sizes)


def _launch_rows(
    plan: ClPlanner, kernel: str, rows: int, length: int, *arguments: Argument
) -> None:
    # With about the root of the length, a work item's part takes as long as joining the parts.
    row_items = min(1 << isqrt(max(length, 1)).bit_length() - 1, plan.group("rows", kernel))
    plan.launch("rows", kernel, rows * row_items, row_items, length, *arguments)


def _launch(plan: ClPlanner, kernel: str, y: Operand, x: Operand, *arguments: Argument) -> None:
    outer, length, inner = x.view.shape
    _launch_rows(plan, kernel, outer * inner, length, inner, y, x, *arguments)


class ClReduceWorkload(ClWorkload):
    def plan(self, plan: ClPlanner) -> None:
        shape, given = plan.shape(self.x), self.node.input(1)
        axes = plan.sized(given).ints if given else range(len(shape))
        x = _rows(plan, plan.real(self.x), *_gathered(shape, axes))
        _launch(plan, "reduce", plan.result(self.node), x, number(self.layer.reduction))


class ClSoftmaxWorkload(ClWorkload):
    def plan(self, plan: ClPlanner) -> None:
        rows = _gathered(plan.shape(self.x), [self.layer.axis])
        x, y = (_rows(plan, one, *rows) for one in (plan.real(self.x), plan.result(self.node)))
        _launch(plan, "softmax", y, x, float(self.layer.beta), int(self.layer.log))


class ClNormalizeWorkload(ClWorkload):
    def plan(self, plan: ClPlanner) -> None:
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


class ClCausalAttentionWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return plain_refusal((*node.operands, node.output))

    def plan(self, plan: ClPlanner) -> None:
        query, key, value = map(plan.stored, self.node.operands[:3])
        batch, heads, steps, size = query.view.shape
        _, groups, room, value_size = value.view.shape
        complaint = "the length {} does not fit the cache"
        lengths = plan.checked(self.node.operands[3], range(room + 1), complaint)
        no_sinks = plan.constants.filled(heads, -np.inf, FLOAT32)
        sinks = plan.stored(given) if (given := self.node.input(4)) else Operand(no_sinks)
        rows, layer = batch * heads * steps, self.layer
        window = room + steps if layer.window is None else min(layer.window, room + steps)
        tensors = plan.result(self.node), query, key, value, lengths, sinks, plan.new((rows, room))
        sizes = heads, groups, steps, size, value_size, window
        factors = float(layer.scale), float(layer.softcap)
        _launch_rows(plan, "attend", rows, room, *tensors, *sizes, *factors)

"""Reductions, softmax and normalization."""

from math import prod
from typing import Any

from ....network import INT32, INT64, Node, layers
from ....network.layers import Op, Reduction, indexing
from ....network.shapes import axis_of
from ...element_types import type_refusal
from ...planning import given_inputs
from ...views import Sizes, View
from ..arguments import TYPES, Struct, Type
from ..held import float_refusal
from ..planner import Planner
from .base import Workload, workload
from .elementwise import add_cast, add_float_binary
from .products import divide_up


class AxisArgs(Struct):
    """Along the middle axis of [outer, length, inner]."""

    x: View
    y: View
    outer: int
    length: int
    inner: int
    reduction: Reduction | None = None
    beta: float = 0  # of a softmax
    log: bool = False  # log-softmax
    type: Type | None = None  # of a running sum
    last: bool = False  # of equal extremes, the last one's index


class NormalizeArgs(Struct):
    x: View
    y: View
    scale: View | None
    shift: View | None
    has_scale: bool
    has_shift: bool
    center: bool
    rows: int
    length: int
    epsilon: float


def _mixed_axes(plan: Planner, node: Node) -> list[int]:
    return list(node.layer.mixed_axes(given_inputs(node, plan.actual)))


def _move_last(plan: Planner, x: View, axes: list[int]) -> tuple[View, list[int]]:
    """A dense view with these axes last, and the order that puts them back."""
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    return plan.dense(x.transposed(order)), [order.index(axis) for axis in range(len(order))]


def _along(
    plan: Planner, kernel: str, x: View, axes: list[int], y: View, cost: float, **fields: Any
) -> View:
    """A step over x as [outer, the axes, inner]."""
    first = axes[0] if axes else len(x.shape)
    if axes != list(range(first, first + len(axes))):
        x, first = _move_last(plan, x, axes)[0], len(x.shape) - len(axes)
    x, outer, inner = plan.dense(x), prod(x.shape[:first]), prod(x.shape[first + len(axes) :])
    args = AxisArgs(x=x, y=y, outer=outer, length=x.size // (outer * inner), inner=inner, **fields)
    plan.step(kernel, args, plan.tiles(x.size * cost + outer * 10, outer * divide_up(inner, 64)))
    return y


def add_reduce(plan: Planner, reduction: Reduction, x: View, axes: list[int], shape: Sizes) -> View:
    return _along(plan, "reduce", x, axes, plan.new(shape), 0.12, reduction=reduction)


@workload(layers.Reduce)
class Reduce(Workload[layers.Reduce]):
    def plan(self, plan: Planner) -> None:
        x, axes = plan.real(self.x), _mixed_axes(plan, self.node)
        plan.store(self.y, add_reduce(plan, self.layer.reduction, x, axes, plan.shape(self.y)))


@workload(indexing.Cumulative)
class Cumulative(Workload[indexing.Cumulative]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        x, axis = node.operands
        if node.layer != indexing.Cumulative() or axis.value is None:
            return "it has a kernel only for plain sums along a constant axis"
        return None if x.dtype in (INT32, INT64) and not x.quantization else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        x = plan.real(self.x)
        y, axis = plan.new(x.shape, x.dtype), axis_of(self.node.operands[1].integer, len(x.shape))
        plan.store(self.y, _along(plan, "running_sum", x, [axis], y, 2, type=TYPES[x.dtype]))


@workload(layers.ArgExtreme)
class ArgExtreme(Workload[layers.ArgExtreme]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        indexes = node.output.dtype in (INT32, INT64)
        return float_refusal(node.inputs) if indexes else type_refusal(node.output)

    def plan(self, plan: Planner) -> None:
        x = plan.real(self.x)
        y = plan.new(plan.shape(self.y), INT64)
        axes = _mixed_axes(plan, self.node)
        reduction = Reduction.MAX if self.layer.largest else Reduction.MIN
        _along(plan, "arg_extreme", x, axes, y, 1.5, reduction=reduction, last=self.layer.last)
        plan.store(self.y, add_cast(plan, y, self.y.dtype))


@workload(layers.Softmax)
class Softmax(Workload[layers.Softmax]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Softmax)
        return Workload.refusal(node) if node.layer.beta > 0 else "it needs a positive beta"

    def plan(self, plan: Planner) -> None:
        x, back = _move_last(plan, plan.real(self.x), _mixed_axes(plan, self.node))
        y, layer = plan.new(x.shape), self.layer
        _along(plan, "softmax", x, [len(back) - 1], y, 0.6, beta=layer.beta, log=layer.log)
        plan.store(self.y, y.transposed(back))


@workload(layers.Normalize)
class Normalize(Workload[layers.Normalize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.inputs, node.output))

    def plan(self, plan: Planner) -> None:
        shape, axes = plan.shape(self.x), _mixed_axes(plan, self.node)
        x, back = _move_last(plan, plan.real(self.x), axes)
        y, row = plan.new(x.shape), x.shape[len(shape) - len(axes) :]
        factors = [plan.real(tensor) if tensor else None for tensor in map(self.node.input, (1, 2))]
        # The kernel applies factors that are the same for every row.
        fused = back == sorted(back) and all(
            f.size == prod(row) and f.shape[-len(row) :] == row for f in factors if f
        )
        scale, shift = (plan.dense(factor) if factor and fused else None for factor in factors)
        args = NormalizeArgs(
            x=x, y=y, scale=scale, shift=shift, has_scale=bool(scale), has_shift=bool(shift),
            center=self.layer.center, rows=x.size // prod(row), length=prod(row),
            epsilon=self.layer.epsilon,
        )  # fmt: skip
        plan.step("normalize", args, plan.tiles(0.5 * x.size, args.rows))
        y = y.transposed(back)
        for op, factor in zip((Op.MUL, Op.ADD), factors, strict=True):
            if factor and not fused:
                y = add_float_binary(plan, op, y, factor, shape)
        plan.store(self.y, y)

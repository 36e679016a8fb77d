"""Reductions and softmax."""

from math import prod
from typing import Any

from ....network import BOOL, FLOAT32, INT64, Node, Tensor, layers
from ....network.layers import Function, Op, Reduction, indexing
from ....network.shapes import axis_of
from ...planning import EmptyOperandError
from ...sizing import given_inputs
from ...views import Sizes, View
from ..arguments.elementwise_program import FLOAT64, UINT64, computing_type
from ..arguments.storage import is_dequantized_on_read, storage_zero_point, value_refusal
from ..arguments.structs import Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .products import divide_up

_ON_BOOLEANS = {Reduction.PRODUCT: Reduction.MIN, Reduction.MIN: Reduction.MIN}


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
    type: Type | None = None
    # Of quantized bytes:
    scale: float = 0
    zero_point: int = 0
    # Of a running sum or product:
    exclusive: bool = False
    reverse: bool = False


def mixed_axes(plan: Planner, node: Node) -> list[int]:
    return list(map(int, node.layer.mixed_axes(given_inputs(node, plan.resolved))))


def moved_last(plan: Planner, x: View, axes: list[int]) -> tuple[View, list[int]]:
    """A dense view with these axes last, and the order that puts them back."""
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    return plan.dense(x.transposed(order)), [order.index(axis) for axis in range(len(order))]


def _along(
    plan: Planner, kernel: str, x: View, axes: list[int], y: View, cost: float, **fields: Any
) -> View:
    """A step over x as [outer, the axes, inner]."""
    first = axes[0] if axes else len(x.shape)
    if axes != list(range(first, first + len(axes))):
        x, first = moved_last(plan, x, axes)[0], len(x.shape) - len(axes)
    x, outer, inner = plan.dense(x), prod(x.shape[:first]), prod(x.shape[first + len(axes) :])
    length = prod(x.shape[first : first + len(axes)])
    args = AxisArgs(x=x, y=y, outer=outer, length=length, inner=inner, **fields)
    plan.step(kernel, args, plan.tiles(x.size * cost + outer * 10, outer * divide_up(inner, 64)))
    return y


def add_reduce(plan: Planner, reduction: Reduction, x: View, axes: list[int], shape: Sizes) -> View:
    """x has one of the computing types."""
    kernel, y = "reduce" if x.dtype == FLOAT32 else "reduce_any", plan.new(shape, x.dtype)
    return _along(plan, kernel, x, axes, y, 0.12, reduction=reduction, type=type_of(x.dtype))


def add_byte_reduce(
    plan: Planner, reduction: Reduction, x: Tensor, axes: list[int], shape: Sizes
) -> View:
    """From quantized bytes to float32."""
    assert x.quantization is not None
    return _along(
        plan, "reduce_bytes", plan.view(x), axes, plan.new(shape), 0.15,
        reduction=reduction, scale=x.quantization.scale, zero_point=storage_zero_point(x),
    )  # fmt: skip


@workload(layers.Reduce)
class ReduceWorkload(Workload[layers.Reduce]):
    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((node.operands[0], node.output))

    def plan(self, plan: Planner) -> None:
        axes, reduction = mixed_axes(plan, self.node), self.layer.reduction
        shape = plan.shape(self.y)
        if is_dequantized_on_read(self.x):
            plan.store(self.y, add_byte_reduce(plan, reduction, self.x, axes, shape))
            return
        x = plan.real(self.x)
        dtype = computing_type(x.dtype)
        if 0 in x.shape and dtype != x.dtype:  # the wider type has other extremes
            raise EmptyOperandError
        if x.dtype == BOOL:
            y = add_reduce(plan, _ON_BOOLEANS.get(reduction, Reduction.MAX), x, axes, shape)
        elif reduction is Reduction.MEAN and dtype != FLOAT32:
            x = x if dtype in (FLOAT64, UINT64) else plan.cast(x, INT64)
            total = plan.cast(add_reduce(plan, Reduction.SUM, x, axes, shape), FLOAT64)
            count = plan.number(prod(x.shape[axis] for axis in axes), FLOAT64)
            y = apply(plan, layers.Binary(Op.DIV), total, count)
        else:
            y = add_reduce(plan, reduction, plan.cast(x, dtype), axes, shape)
        plan.store(self.y, y)


@workload(indexing.Cumulative)
class CumulativeWorkload(Workload[indexing.Cumulative]):
    refusal = staticmethod(ReduceWorkload.refusal)

    def plan(self, plan: Planner) -> None:
        x, layer = plan.real(self.x), self.layer
        x = plan.cast(x, computing_type(x.dtype))
        axis = axis_of(int(plan.sized(self.node.operands[1]).integer), len(x.shape))
        y = _along(
            plan, "accumulate", x, [axis], plan.new(x.shape, x.dtype), 1, type=type_of(x.dtype),
            reduction=Reduction.PRODUCT if layer.product else Reduction.SUM,
            exclusive=layer.exclusive, reverse=layer.reverse,
        )  # fmt: skip
        plan.store(self.y, y)


@workload(layers.Softmax)
class SoftmaxWorkload(Workload[layers.Softmax]):
    def plan(self, plan: Planner) -> None:
        x, beta = plan.real(self.x), self.layer.beta
        if not beta > 0:  # the kernel subtracts the largest before it scales
            x, beta = apply(plan, layers.Unary(Function.LINEAR, beta, -0.0), x), 1
        x, back = moved_last(plan, x, mixed_axes(plan, self.node))
        y = plan.new(x.shape)
        _along(plan, "softmax", x, [len(back) - 1], y, 0.6, beta=beta, log=self.layer.log)
        plan.store(self.y, y.transposed(back))

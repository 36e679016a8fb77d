"""Runs reductions, cumulative sums and products, and softmax.

Each kernel works along the middle axis of a dense [outer, length, inner] array. Adjacent axes merge
into that form as they are, and any others are first transposed to the end.
"""

from math import prod
from typing import Any, Final

from ....network import BOOL, FLOAT32, INT64, Node, Tensor, layers
from ....network.layers import Function, Op, Reduction, indexing
from ....network.shapes import axis_of
from ....network.tape import exceeds
from ...sizing import given_inputs
from ...views import Sizes, View
from ..arguments.elementwise_program import FLOAT64, UINT64, compute_dtype
from ..arguments.storage import is_dequantized_on_read, storage_zero_point, value_refusal
from ..arguments.structs import Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .products import divide_up

# The kernels transpose rows of up to so many elements themselves: see kernels/short_rows.h.
WIDEST_TRANSPOSED_ROW: Final = 128
_ON_BOOLEANS = {Reduction.PRODUCT: Reduction.MIN, Reduction.MIN: Reduction.MIN}


class AxisArgs(Struct):
    """The kernel works along the middle axis of x, which is [outer, length, inner]."""

    x: View
    y: View
    outer: int
    length: int
    inner: int
    reduction: Reduction | None = None
    # These serve a softmax.
    beta: float = 0
    log: bool = False
    type: Type | None = None
    # These serve a quantized 8-bit input.
    scale: float = 0
    zero_point: int = 0
    # These serve a cumulative sum or product.
    exclusive: bool = False
    reverse: bool = False


def mixed_axes(plan: Planner, node: Node) -> list[int]:
    """Return the axes along which the node combines elements, in this plan."""
    return list(map(int, node.layer.mixed_axes(given_inputs(node, plan.resolved))))


def moved_last(plan: Planner, x: View, axes: list[int]) -> tuple[View, list[int]]:
    """Return a dense view with these axes last, and the permutation that puts them back."""
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    return plan.dense(x.transposed(order)), [order.index(axis) for axis in range(len(order))]


def _add_axis_step(
    plan: Planner, kernel: str, x: View, axes: list[int], y: View, cost: float, **fields: Any
) -> View:
    """Add a step that sees x as [outer, these axes, inner], and return y."""
    first = axes[0] if axes else len(x.shape)
    if axes != list(range(first, first + len(axes))):
        x, first = moved_last(plan, x, axes)[0], len(x.shape) - len(axes)
    x, outer, inner = plan.dense(x), prod(x.shape[:first]), prod(x.shape[first + len(axes) :])
    length = prod(x.shape[first : first + len(axes)])
    args = AxisArgs(x=x, y=y, outer=outer, length=length, inner=inner, **fields)
    plan.step(kernel, args, plan.tiles(x.size * cost + outer * 10, outer * divide_up(inner, 64)))
    return y


def add_reduce(plan: Planner, reduction: Reduction, x: View, axes: list[int], shape: Sizes) -> View:
    """Add a step that reduces x, whose dtype is a `compute_dtype`, and return the result."""
    kernel, y = "reduce" if x.dtype == FLOAT32 else "reduce_any", plan.new(shape, x.dtype)
    return _add_axis_step(
        plan, kernel, x, axes, y, 0.12, reduction=reduction, type=type_of(x.dtype)
    )


def add_byte_reduce(
    plan: Planner, reduction: Reduction, x: Tensor, axes: list[int], shape: Sizes
) -> View:
    """Add a step that reduces a quantized 8-bit tensor, and return the float32 result."""
    assert x.quantization is not None
    view, y = plan.view(x), plan.new(shape)
    dequantizing = {"scale": x.quantization.scale, "zero_point": storage_zero_point(x)}
    return _add_axis_step(
        plan, "reduce_bytes", view, axes, y, 0.15, reduction=reduction, **dequantizing
    )


@workload(layers.Reduce)
class ReduceWorkload(Workload[layers.Reduce]):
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
        dtype = compute_dtype(x.dtype)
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
        x = plan.cast(x, compute_dtype(x.dtype))
        axis = axis_of(int(plan.sized(self.node.operands[1]).integer), len(x.shape))
        y = plan.new(x.shape, x.dtype)
        fields = {
            "type": type_of(x.dtype),
            "reduction": Reduction.PRODUCT if layer.product else Reduction.SUM,
            "exclusive": layer.exclusive,
            "reverse": layer.reverse,
        }
        kernel = "accumulate_floats" if x.dtype == FLOAT32 else "accumulate"
        _add_axis_step(plan, kernel, x, [axis], y, 1, **fields)
        plan.store(self.y, y)


def _suits_softmax_without_moving(plan: Planner, x: View, axes: list[int]) -> bool:
    """Return whether the kernel can fill its lanes with the axis where it is."""
    if not x.is_dense or axes in ([], [len(x.shape) - 1]):
        return False
    inner = prod(x.shape[axes[0] + 1 :])
    if exceeds(inner, plan.machine.lanes - 1):
        return True
    return not exceeds(x.shape[axes[0]] * inner, WIDEST_TRANSPOSED_ROW)


@workload(layers.Softmax)
class SoftmaxWorkload(Workload[layers.Softmax]):
    def plan(self, plan: Planner) -> None:
        x, beta = plan.real(self.x), self.layer.beta
        # The kernel subtracts the maximum before it scales, which suits only a positive beta.
        if not beta > 0:
            x, beta = apply(plan, layers.Unary(Function.LINEAR, beta, -0.0), x), 1
        axes, back = mixed_axes(plan, self.node), list(range(len(x.shape)))
        if not _suits_softmax_without_moving(plan, x, axes):
            (x, back), axes = moved_last(plan, x, axes), back[-1:]
        y = plan.new(x.shape)
        _add_axis_step(plan, "softmax", x, axes, y, 0.6, beta=beta, log=self.layer.log)
        plan.store(self.y, y.transposed(back))

"""Converts reductions.

The Reduce layer has only sum, mean, product, minimum and maximum, so norms and logarithmic sums put
elementwise layers around a sum.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ....runtime.network import Builder, Tensor, Unknown, ints, layers
from ....runtime.network.layers import Function, Op, Reduction
from ....runtime.network.shapes import axis_of
from ....runtime.network.types import is_float
from ..registry import operator, present

# A reducer takes the builder, the input, the axes, and whether to keep them.
_Reducer: TypeAlias = Callable[[Builder, Tensor, Tensor | None, bool], Tensor]

_DOUBLE = np.dtype(np.float64)


def _plain(reduction: Reduction) -> _Reducer:
    return lambda net, x, axes, keep: net.add(layers.Reduce(reduction, keep), x, axes)


_sum = _plain(Reduction.SUM)


def _real(net: Builder, x: Tensor) -> Tensor:
    return net.widened(x) if is_float(x.dtype) else net.cast(x, _DOUBLE)


def _sum_between(before: Function | None, after: Function | None) -> _Reducer:
    def reducer(net: Builder, x: Tensor, axes: Tensor | None, keep: bool) -> Tensor:
        wide = net.widened(x)
        total = _sum(net, net.unary(before, wide) if before else wide, axes, keep)
        return net.cast(net.unary(after, _real(net, total)) if after else total, x.dtype)

    return reducer


def _log_sum_exp(net: Builder, x: Tensor, axes: Tensor | None, keep: bool) -> Tensor:
    """Shift the input by its largest element first, so that no exponential overflows."""
    real = _real(net, x)
    largest = _plain(Reduction.MAX)(net, real, axes, True)
    finite = net.binary(Op.LESS, net.unary(Function.ABS, largest), float("inf"))
    shift = net.where(finite, largest, 0)
    total = _sum(net, net.unary(Function.EXP, net.minus(real, shift)), axes, keep)
    result = net.plus(net.unary(Function.LOG, total), _sum(net, shift, axes, keep))
    return net.cast(result, x.dtype)


_REDUCERS = {
    "ReduceL1": _sum_between(Function.ABS, None),
    "ReduceL2": _sum_between(Function.SQUARE, Function.SQRT),
    "ReduceLogSum": _sum_between(None, Function.LOG),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _plain(Reduction.MAX),
    "ReduceMean": _plain(Reduction.MEAN),
    "ReduceMin": _plain(Reduction.MIN),
    "ReduceProd": _plain(Reduction.PRODUCT),
    "ReduceSum": _sum,
    "ReduceSumSquare": _sum_between(Function.SQUARE, None),
}


def _register(name: str, reducer: _Reducer) -> None:
    @operator(name)
    def convert(
        net: Builder,
        x: Tensor,
        chosen: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if chosen is not None and not all(isinstance(size, int) for size in chosen.shape):
            raise Unknown  # The list may turn out empty, and so mean every axis.
        chosen = ints(axes) if axes else present(chosen)
        if chosen is None and noop_with_empty_axes:
            chosen = ints([])
        return reducer(net, x, chosen, bool(keepdims))


for _name, _reducer in _REDUCERS.items():
    _register(_name, _reducer)


@operator("ArgMax")
def arg_max(
    net: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    return net.add(layers.ArgExtreme(True, axis, bool(keepdims), bool(select_last_index)), x)


@operator("ArgMin")
def arg_min(
    net: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    return net.add(layers.ArgExtreme(False, axis, bool(keepdims), bool(select_last_index)), x)


@operator("Hardmax", since=13)
def hardmax(net: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.rank)
    indices = net.unsqueeze(net.count_up(net.size_of(x, axis)), *range(1, x.rank - axis))
    return net.cast(net.binary(Op.EQUAL, arg_max(net, x, axis=axis), indices), x.dtype)


@operator("Hardmax")
def hardmax_1(net: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return net.reshape_like(hardmax(net, net.add(layers.Flatten(axis), x)), x)

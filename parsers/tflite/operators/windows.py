"""Converts the windows, dilations and paddings over any axes, which come from StableHLO.

They work on one axis at a time, so that ordinary layers compose them.
"""

from collections.abc import Sequence

import numpy as np

from ....runtime.network import Tensor, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Op, Reduction
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .indexing import positions
from .registry import builtin
from .stablehlo import body_op

# The keys are those of ReduceWindowFunction.
_FUNCTIONS = {1: Op.ADD, 2: Op.MUL, 3: Op.MIN, 4: Op.MAX, 5: Op.AND, 6: Op.OR}
_REDUCTIONS = {
    Op.ADD: Reduction.SUM,
    Op.MUL: Reduction.PRODUCT,
    Op.MIN: Reduction.MIN,
    Op.MAX: Reduction.MAX,
    Op.AND: Reduction.MIN,
    Op.OR: Reduction.MAX,
}


def gather_windows(
    op: Operation, x: Tensor, axis: int, size: int, stride: int, dilation: int = 1
) -> Tensor:
    """Replace an axis by two: the windows along it, and each window's elements."""
    room = op.binary(Op.SUB, op.join([op.size(x, axis)]), (size - 1) * dilation)
    starts = op.unsqueeze(positions(op, room, stride), 1)
    check_array((size,), int, "the taps of a window")
    taps = op.binary(Op.ADD, starts, ints(np.arange(size) * dilation))
    return op.add(layers.Gather(axis), x, taps)


def _check_positive(x: Tensor, what: str, *settings: Sequence[int]) -> None:
    require(
        all(len(one) == x.rank and all(0 < n <= layers.END for n in one) for one in settings),
        f"it needs a positive {what} for each axis",
    )


def _reduced(
    op: Operation, x: Tensor, first: Tensor, combine: Op, *geometry: Sequence[int]
) -> Tensor:
    """Reduce each window. `geometry` is their sizes, strides and dilations."""
    _check_positive(x, "size, stride and dilation", *geometry)
    for axis, (size, stride, dilation) in enumerate(zip(*geometry, strict=True)):
        if size > 1 or stride > 1:
            windows = gather_windows(op, x, axis, size, stride, dilation)
            x = op.add(layers.Reduce(_REDUCTIONS[combine]), windows, ints([axis + 1]))
    return op.binary(combine, x, op.reshape(first, []))


def _dilated(op: Operation, x: Tensor, dilations: Sequence[int], fill: Tensor) -> Tensor:
    _check_positive(x, "dilation", dilations)
    for axis, dilation in enumerate(dilations):
        if dilation == 1:
            continue
        sizes, pads = op.sizes(x), np.zeros((x.rank + 1, 2))
        sizes[axis], pads[axis + 1, 1] = op.times(sizes[axis], dilation), dilation - 1
        spaced = op.add(layers.Pad(), op.unsqueeze(x, axis + 1), ints(pads), fill)
        x = op.slice(op.reshape(spaced, sizes), axis, 0, 1 - dilation)
    return x


def _padded(
    op: Operation, x: Tensor, before: Sequence[int], after: Sequence[int], fill: Tensor
) -> Tensor:
    """Pad, and then crop where an amount is negative, since a crop may reach the other pad."""
    require(len(before) == len(after) == x.rank, "it needs two pads for each axis")
    amounts = np.array([before, after], np.int64).T
    for part in (amounts.clip(min=0), amounts.clip(max=0)):
        x = op.add(layers.Pad(), x, ints(part), fill) if part.any() else x
    return x


@builtin("REDUCE_WINDOW")
def reduce_window(
    op: Operation,
    x: Tensor,
    first: Tensor,
    window: Tensor,
    strides: Tensor,
    dilations: Tensor,
    *,
    reduce_function: int,
) -> Tensor:
    require(reduce_function in _FUNCTIONS, "its function is unknown")
    geometry = window.ints, strides.ints, dilations.ints
    return _reduced(op, x, first, _FUNCTIONS[reduce_function], *geometry)


@builtin("STABLEHLO_REDUCE_WINDOW")
def stablehlo_reduce_window(
    op: Operation,
    x: Tensor,
    first: Tensor,
    *,
    window_dimensions: tuple[int, ...],
    window_strides: tuple[int, ...] = (),
    base_dilations: tuple[int, ...] = (),
    window_dilations: tuple[int, ...] = (),
    padding: tuple[int, ...] = (),
    body_subgraph_index: int,
) -> Tensor:
    combine, ones = body_op(op, body_subgraph_index), (1,) * x.rank
    if combine is None:
        raise UnsupportedFormError("its body must combine two values")
    x = _dilated(op, x, base_dilations or ones, first)
    x = _padded(op, x, padding[::2], padding[1::2], first) if padding else x
    geometry = window_dimensions, window_strides or ones, window_dilations or ones
    return _reduced(op, x, first, combine, *geometry)


@builtin("DILATE")
def dilate(op: Operation, x: Tensor, dilations: Tensor, fill: Tensor) -> Tensor:
    return _dilated(op, x, dilations.ints, fill)


@builtin("STABLEHLO_PAD")
def stablehlo_pad(
    op: Operation,
    x: Tensor,
    fill: Tensor,
    *,
    edge_padding_low: tuple[int, ...] = (),
    edge_padding_high: tuple[int, ...] = (),
    interior_padding: tuple[int, ...] = (),
) -> Tensor:
    x = _dilated(op, x, [gap + 1 for gap in interior_padding], fill)
    return _padded(op, x, edge_padding_low, edge_padding_high, fill)

"""Converts the real FFT, random numbers, and the windows and dilations over any axes.

The FFT, windows and dilations work on one axis at a time, so that ordinary layers compose them.
"""

import numpy as np

from ....runtime.network import FLOAT32, Tensor, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Op, Reduction
from ....runtime.network.layers.algebra import Dft
from ....runtime.network.layers.conversion import Bitcast
from ....runtime.network.layers.random import Random
from ..operation import Operation
from .indexing import positions
from .registry import builtin

# The keys are those of ReduceWindowFunction.
_WINDOW_FUNCTIONS = {
    1: (Reduction.SUM, Op.ADD),
    2: (Reduction.PRODUCT, Op.MUL),
    3: (Reduction.MIN, Op.MIN),
    4: (Reduction.MAX, Op.MAX),
    5: (Reduction.MIN, Op.AND),
    6: (Reduction.MAX, Op.OR),
}


@builtin("RFFT2D")
def rfft_2d(op: Operation, x: Tensor, lengths: Tensor) -> Tensor:
    rows, columns = (op.add(layers.Gather(), op.vector(lengths), ints(at)) for at in (0, 1))
    parts = op.add(Dft(-2, one_sided=True), op.unsqueeze(op.cast(x, FLOAT32), -1), columns)
    if not (rows.value == 1 and op.size(x, -2) == 1):  # A 1-d transform is written as a single row.
        parts = op.add(Dft(-3), parts, rows)
    return op.add(Bitcast(np.dtype(np.complex64)), parts)


@builtin("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random(op: Operation, shape: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    combined = (seed % 2**64) << 64 | seed2 % 2**64
    layer = Random(op.entry.name != "RANDOM_UNIFORM", FLOAT32, combined or None)
    return op.add(layer, op.vector(shape))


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
    """Gather each window's elements and reduce them, one axis at a time."""
    require(reduce_function in _WINDOW_FUNCTIONS, "its function is unknown")
    reduction, combine = _WINDOW_FUNCTIONS[reduce_function]
    geometry = window.ints, strides.ints, dilations.ints
    require(
        all(len(sizes) == x.rank and min(sizes, default=1) > 0 for sizes in geometry),
        "it needs a positive size, stride and dilation for each axis",
    )
    for axis, (size, stride, dilation) in enumerate(zip(*geometry, strict=True)):
        if size == stride == 1:
            continue
        room = op.binary(Op.SUB, op.join([op.size(x, axis)]), (size - 1) * dilation)
        starts = op.unsqueeze(positions(op, room, stride), 1)
        check_array((size,), int, "the taps of a window")
        taps = op.binary(Op.ADD, starts, ints(np.arange(size) * dilation))
        x = op.add(layers.Reduce(reduction), op.add(layers.Gather(axis), x, taps), ints([axis + 1]))
    return op.binary(combine, x, op.reshape(first, []))


@builtin("DILATE")
def dilate(op: Operation, x: Tensor, dilations: Tensor, fill: Tensor) -> Tensor:
    require(
        len(dilations.ints) == x.rank and min(dilations.ints, default=1) > 0,
        "it needs a positive dilation for each axis",
    )
    for axis, dilation in enumerate(dilations.ints):
        if dilation == 1:
            continue
        sizes, pads = op.sizes(x), np.zeros((x.rank + 1, 2))
        sizes[axis], pads[axis + 1, 1] = op.times(sizes[axis], dilation), dilation - 1
        spaced = op.add(layers.Pad(), op.unsqueeze(x, axis + 1), ints(pads), fill)
        x = op.slice(op.reshape(spaced, sizes), axis, 0, 1 - dilation)
    return x

"""Converts MediaPipe's custom operators, which its segmentation models use.

They are composed of ordinary layers. Their options are a C struct, where other custom operators
have a flexbuffer.
"""

from struct import unpack_from

import numpy as np

from ....runtime.network import Tensor, Unknown, check_limit, constant, ints, is_static, layers
from ....runtime.network.allocation import check_array
from ....runtime.network.errors import require
from ....runtime.network.layers import END, Op, Pooling, Reduction, Window
from ....runtime.network.types import FLOAT32, INT32
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .activation import activate
from .convolution import channels, window
from .registry import custom

# An index is stored as a float, a little above its value, so that truncation finds it again.
_INDEX_MARGIN = 0.1


def _options(op: Operation, count: int) -> tuple[Window, tuple[int, ...]]:
    """Return the window of a C struct of options, and the `count` integers that follow it.

    The struct starts with the padding, counted from 1, and two strides.
    """
    data = op.entry.custom_options()
    require(len(data) >= 4 * (3 + count), "its options are cut short")
    padding, stride_w, stride_h, *rest = unpack_from(f"<{3 + count}i", data)
    return window(padding - 1, (stride_h, stride_w)), tuple(rest)


@custom("Convolution2DTransposeBias")
def transpose_conv_with_bias(op: Operation, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return op.emit(layers.ConvTranspose(_options(op, 0)[0]), x, weights, bias)


@custom("MaxPoolingWithArgmax2D")
def max_pool_with_argmax(op: Operation, x: Tensor) -> list[Tensor]:
    """Return each window's maximum, and that maximum's index within its window."""
    geometry, (width, height, activation) = _options(op, 3)
    kernel, sizes = (height, width), x.shape[1:-1]
    layers.Pool(Pooling.MAX, kernel, geometry).shape(x)
    if not is_static(sizes):
        raise Unknown
    pads = ints([(0, 0), *geometry.pads(sizes, kernel), (0, 0)])
    padded = op.unsqueeze(op.add(layers.Pad(), x, pads, constant(-np.inf, FLOAT32)), 4)
    check_limit("layers", height * width, "a slice for each tap of a window")
    taps = []
    for tap in np.ndindex(kernel):
        ends = ints([at + 1 - size or END for at, size in zip(tap, kernel, strict=True)])
        bounds = ints(tap), ends, ints([1, 2]), ints(geometry.strides)
        taps.append(op.add(layers.Slice(), padded, *bounds))
    windows = op.concat(taps, 4)
    largest = op.add(layers.Reduce(Reduction.MAX), windows, ints([4]))
    index = op.cast(op.add(layers.ArgExtreme(largest=True, axis=4), windows), FLOAT32)
    return [activate(op, largest, activation), op.binary(Op.ADD, index, _INDEX_MARGIN)]


@custom("MaxUnpooling2D")
def max_unpool(op: Operation, x: Tensor, indices: Tensor) -> Tensor:
    """Give each value a channel for each tap, and spread those by a transposed convolution."""
    if indices.dtype != FLOAT32:
        raise UnsupportedFormError("nncli runs only MediaPipe's form, whose indices are floats")
    geometry, (width, height) = _options(op, 2)
    require(x.rank == 4 and min(width, height) > 0, "it needs an image, and a window")
    depth, count = channels(x), height * width
    if depth is None:
        raise Unknown
    check_array((depth, count, count), FLOAT32, "the weights of an unpooling")
    taps = constant(np.arange(count), INT32)
    chosen = op.binary(Op.EQUAL, op.unsqueeze(op.cast(indices, INT32), 4), taps)
    by_tap = op.add(layers.Select(), chosen, op.unsqueeze(x, 4), constant(0, x.real_dtype))
    batch, rows, columns, _ = op.sizes(x)
    weights = np.tile(
        np.eye(count, dtype=FLOAT32).reshape(1, height, width, count), (depth, 1, 1, 1)
    )
    return op.add(
        layers.ConvTranspose(geometry, groups=depth),
        op.reshape(by_tap, [batch, rows, columns, depth * count]),
        constant(weights),
        None,
        op.join([op.times(rows, height), op.times(columns, width)]),
    )

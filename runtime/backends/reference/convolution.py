"""These workloads compute convolution and pooling, with one NumPy operation for each tap.

A tap is one position in the window. Each reads a strided view of the padded input, so there is no
im2col matrix, and the same code serves any number of spatial axes.
"""

from collections.abc import Iterator
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from ...network import Array, check_limit, constant, layers
from ...network.allocation import check_array
from ...network.layers import Pooling, Window
from .matrix import product, quantize_dynamically
from .registry import workload


def taps(x: Array, kernel: tuple[int, ...], window: Window, fill: Any = 0) -> Iterator[Array]:
    """Yield, for each tap in row-major order, the input that it sees at every output position."""
    sizes = x.shape[1:-1]
    counts: Any = window.output_sizes(sizes, kernel)
    pads = []
    for axis, (before, after) in enumerate(window.pads(sizes, kernel)):
        # In ceiling mode, the last window may end beyond the padding.
        end = (counts[axis] - 1) * window.strides[axis] + window.span(axis, kernel[axis])
        pads.append((before, max(after, end - sizes[axis] - before)))
    if prod(kernel) > prod(sizes):  # Otherwise the input's size bounds the iterations.
        check_limit("loop_turns", prod(kernel), "an iteration for each tap of a window")
    if np.any(pads):
        padded = (size + sum(pair) for size, pair in zip(sizes, pads, strict=True))
        check_array((len(x), *padded, x.shape[-1]), x.dtype, "the padded input of a window")
        x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for tap in np.ndindex(kernel):
        yield x[(slice(None), *_strided(tap, counts, window))]


def _strided(tap: tuple[int, ...], counts: tuple[int, ...], window: Window) -> list[slice]:
    return [
        slice(k * dilation, k * dilation + count * stride, stride)
        for k, count, stride, dilation in zip(
            tap, counts, window.strides, window.dilations, strict=True
        )
    ]


def _mix_channels(x: Array, weights: Array, groups: int) -> Array:
    """Apply one tap's weights of [filters, channels / groups]."""
    filters, group_channels = weights.shape
    if group_channels == 1 and filters == groups:
        return np.asarray(x * weights[:, 0])
    rows = x.reshape(prod(x.shape[:-1]), groups, group_channels).transpose(1, 0, 2)
    mixed = product(
        rows, weights.reshape(groups, filters // groups, group_channels).transpose(0, 2, 1)
    )
    return mixed.transpose(1, 0, 2).reshape(*x.shape[:-1], filters)


@workload(layers.Conv)
def conv(layer: layers.Conv, x: Array, weights: Array, bias: Array | None = None) -> Array:
    if layer.dynamic:
        centered, scale = quantize_dynamically(x, layer.dynamic)
        x = centered * scale
    kernel = weights.shape[1:-1]
    seen = zip(np.ndindex(kernel), taps(x, kernel, layer.window), strict=True)
    total = reduce(
        np.add, (_mix_channels(view, weights[:, *tap], layer.groups) for tap, view in seen)
    )
    return total if bias is None else total + bias


@workload(layers.ConvTranspose)
def conv_transpose(
    layer: layers.ConvTranspose,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    sizes: Array | None = None,
) -> Array:
    shape: Any = layer.shape(
        constant(x), constant(weights), None, None if sizes is None else constant(sizes)
    )
    window, kernel, counts = layer.window, weights.shape[1:-1], x.shape[1:-1]
    starts = layer.pads_before(counts, kernel, shape[1:-1])
    kept = [slice(start, start + size) for start, size in zip(starts, shape[1:-1], strict=True)]
    canvas = [
        max(counts[i] * window.strides[i] + window.span(i, kernel[i]), kept[i].stop)
        for i in range(len(kernel))
    ]
    check_array((shape[0], *canvas, shape[-1]), x.dtype, "a transposed convolution, uncropped,")
    total = np.zeros((shape[0], *canvas, shape[-1]), np.result_type(x, weights))
    for tap in np.ndindex(kernel):
        total[:, *_strided(tap, counts, window)] += _mix_channels(x, weights[:, *tap], layer.groups)
    return total[:, *kept] if bias is None else total[:, *kept] + bias


def window_sizes(layer: layers.Pool, sizes: tuple[int, ...]) -> Array:
    """Count the elements that each window averages, shaped [1, *positions, 1]."""
    counted, window = np.ones((1, *sizes, 1), np.float32), layer.window
    if layer.count_padding:
        positions: Any = window.output_sizes(sizes, layer.kernel)
        pads = window.pads(sizes, layer.kernel)
        padded = [size + sum(pair) for size, pair in zip(sizes, pads, strict=True)]
        check_array(padded, counted.dtype, "the padded input of a window")
        counted = np.ones((1, *padded, 1), np.float32)
        window = Window(window.strides, window.dilations, ((0, 0),) * len(sizes), window.ceil)
        return reduce(np.add, taps(counted, layer.kernel, window))[:, *map(slice, positions)]
    return reduce(np.add, taps(counted, layer.kernel, window))


@workload(layers.Pool)
def pool(layer: layers.Pool, x: Array) -> Array:
    if layer.pooling is Pooling.MAX:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        return reduce(np.maximum, taps(x, layer.kernel, layer.window, lowest))
    squared = layer.pooling is Pooling.L2
    wide = x.astype(np.float64)
    total = reduce(np.add, taps(wide * wide if squared else wide, layer.kernel, layer.window))
    if not total.size:
        return np.asarray(total)
    mean = total / np.maximum(window_sizes(layer, x.shape[1:-1]), 1)
    return np.asarray(np.sqrt(mean) if squared else mean)

"""Converts convolutions and pools.

ONNX is channels-first and the layers are channels-last, so each layer sits between two transposes.
The optimizer cancels those between neighbouring layers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime.network import Builder, Encoding, Tensor, constant, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Function, Op, Pooling, Reduction, Same, Window
from ....runtime.network.layers.sampling import PoolIndices
from ....runtime.network.shapes import Shape, differ
from ..registry import MICROSOFT, operator
from .elementwise import named_activation

_SAME = {"SAME_UPPER": Same.UPPER, "SAME_LOWER": Same.LOWER}


def window(
    rank: int,
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Window:
    """Return the geometry that all sliding windows share, for this many spatial axes."""
    require(rank > 0, "it needs a spatial axis")
    require(auto_pad in (*_SAME, "NOTSET", "VALID", ""), f"'{auto_pad}' is not a way to pad")
    if auto_pad == "VALID" or not pads:
        pads = (0,) * (2 * rank)
    require(len(pads) == 2 * rank, f"it needs two pads for each of {rank} spatial axes")
    padding = _SAME.get(auto_pad) or tuple(zip(pads[:rank], pads[rank:], strict=True))
    ones = (1,) * rank
    ceil = bool(ceil_mode) and auto_pad not in _SAME
    return Window(tuple(strides) or ones, tuple(dilations) or ones, padding, ceil)


def check_kernel(stated: Sequence[int], taps: Shape) -> None:
    fits = len(stated) == len(taps) and not any(map(differ, stated, taps))
    require(fits or not stated, f"its kernel_shape is {list(stated)}, but its weights' is not")


def convolve(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    encoding: Encoding | None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    """Add the convolution of a channels-first input with weights that are channels-last already."""
    rank = weights.rank
    check_kernel(kernel_shape, weights.shape[1:-1])
    layer = layers.Conv(window(rank - 2, **geometry), group)
    result = net.add(layer, net.channels_last(x, rank), weights, bias, encoding=encoding)
    return net.channels_first(result, rank)


@operator("Conv", shares=(convolve, window))
def conv(
    net: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    return convolve(net, x, net.channels_last(weights, weights.rank), bias, None, **attributes)


@operator(MICROSOFT + "FusedConv", shares=(convolve, window))
def fused_conv(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    total = net.plus(conv(net, x, weights, bias, **attributes), residual)
    if not activation:
        return total
    parameters = list(activation_params)
    return net.add(named_activation(activation, parameters[:1], parameters[1:]), total)


@operator("ConvTranspose", shares=(window,))
def conv_transpose(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    rank = weights.rank
    check_kernel(kernel_shape, weights.shape[2:])
    if group == 1:
        weights = net.transpose(weights, (1, *range(2, rank), 0))
    else:
        require(rank > 2 and group > 0, "it needs a spatial axis, and at least one group")
        channels, filters, *kernel = weights.static_shape
        grouped = net.reshape(weights, group, -1, filters, *kernel)
        grouped = net.transpose(grouped, (0, *range(2, rank + 1), 1))
        weights = net.reshape(grouped, -1, *kernel, channels // group)
    sizes = ints(output_shape[2 - rank :]) if output_shape else None
    if output_shape and geometry.get("auto_pad") != "SAME_UPPER":
        geometry["auto_pad"] = "SAME_LOWER"
    require(len(output_padding) in (0, rank - 2), "it needs an output padding for each axis")
    layer = layers.ConvTranspose(window(rank - 2, **geometry), group, tuple(output_padding))
    result = net.add(layer, net.channels_last(x, rank), weights, bias, sizes)
    return net.channels_first(result, rank)


@operator(MICROSOFT + "ConvTransposeWithDynamicPads", shares=(conv_transpose, window))
def conv_transpose_with_pads(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    padding: Tensor | None = None,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    attributes["pads"] = padding.ints if padding else ()
    return conv_transpose(net, x, weights, bias, **attributes)


def pool(
    net: Builder,
    pooling: Pooling,
    x: Tensor,
    encoding: Encoding | None = None,
    *,
    kernel_shape: Sequence[int],
    count_include_pad: int = 0,
    **geometry: Any,
) -> Tensor:
    rank = len(kernel_shape) + 2
    geometry_of = window(rank - 2, **geometry)
    layer = layers.Pool(pooling, tuple(kernel_shape), geometry_of, bool(count_include_pad))
    return net.channels_first(net.add(layer, net.channels_last(x, rank), encoding=encoding), rank)


@operator("AveragePool", shares=(pool, window))
def average_pool(net: Builder, x: Tensor, *, kernel_shape: Sequence[int], **rest: Any) -> Tensor:
    return pool(net, Pooling.AVERAGE, x, kernel_shape=kernel_shape, **rest)


@operator("MaxPool", shares=(window,))
def max_pool(
    net: Builder,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    storage_order: int = 0,
    outputs: int,
    **geometry: Any,
) -> list[Tensor]:
    largest = pool(net, Pooling.MAX, x, kernel_shape=kernel_shape, **geometry)
    if outputs < 2:
        return [largest]
    rank = len(kernel_shape) + 2
    layer = PoolIndices(tuple(kernel_shape), window(rank - 2, **geometry), bool(storage_order))
    return [largest, net.channels_first(net.add(layer, net.channels_last(x, rank)), rank)]


@operator(MICROSOFT + "NhwcMaxPool", shares=(window,))
def channels_last_max_pool(
    net: Builder, x: Tensor, *, kernel_shape: Sequence[int], **geometry: Any
) -> Tensor:
    sliding = window(len(kernel_shape), **geometry)
    return net.add(layers.Pool(Pooling.MAX, tuple(kernel_shape), sliding), x)


@operator("LpPool", shares=(window,))
def lp_pool(
    net: Builder, x: Tensor, *, kernel_shape: Sequence[int], p: float = 2, **geometry: Any
) -> Tensor:
    require(p and min(kernel_shape, default=0) > 0, "p or the window is 0")
    channels = x.static_size(1)
    powers = net.binary(Op.POW, net.unary(Function.ABS, net.widened(x)), p)
    check_array((channels, *kernel_shape), powers.dtype, "the window of an LpPool")
    ones = constant(np.ones((channels, *kernel_shape, 1), powers.dtype))
    total = convolve(net, powers, ones, None, None, group=channels, **geometry)
    return net.cast(net.binary(Op.POW, total, 1 / p), x.dtype)


def global_pool(
    net: Builder, reduction: Reduction, x: Tensor, encoding: Encoding | None = None
) -> Tensor:
    rank = x.rank
    require(rank >= 2, "the input needs a batch and a channel axis")
    layer, axes = layers.Reduce(reduction, keep_dims=True), ints(range(1, rank - 1))
    result = net.add(layer, net.channels_last(x, rank), axes, encoding=encoding)
    return net.channels_first(result, rank)


@operator("GlobalAveragePool")
def global_average_pool(net: Builder, x: Tensor) -> Tensor:
    return global_pool(net, Reduction.MEAN, x)


@operator("GlobalMaxPool")
def global_max_pool(net: Builder, x: Tensor) -> Tensor:
    return global_pool(net, Reduction.MAX, x)


@operator("GlobalLpPool")
def global_lp_pool(net: Builder, x: Tensor, *, p: float = 2) -> Tensor:
    require(p, "p is 0")
    powers = net.binary(Op.POW, net.unary(Function.ABS, net.widened(x)), p)
    total = net.reduce(Reduction.SUM, powers, range(2, x.rank))
    return net.cast(net.binary(Op.POW, total, 1 / p), x.dtype)

"""Converts convolutions and pools.

TFLite is channels-last as the layers are, so only weights are transposed. A depthwise convolution
is a grouped one with a group for each input channel.
"""

import numpy as np

from ....runtime.network import INT32, Tensor, Unknown, constant, ints, layers, require
from ....runtime.network.layers import Pooling, Same, Window
from ..operation import Operation
from .activation import fused
from .registry import builtin, custom

SAME, VALID = 0, 1
_INT32_TYPE = 2
_POOLINGS = {
    "AVERAGE_POOL_2D": Pooling.AVERAGE,
    "L2_POOL_2D": Pooling.L2,
    "MAX_POOL_2D": Pooling.MAX,
}


def window(padding: int, strides: tuple[int, ...], dilations: tuple[int, ...] = ()) -> Window:
    require(padding in (SAME, VALID), f"padding {padding} is neither SAME nor VALID")
    pads = Same.UPPER if padding == SAME else ((0, 0),) * len(strides)
    return Window(strides, dilations or (1,) * len(strides), pads)


def channels(x: Tensor) -> int | None:
    size = x.info.shape[-1] if x.info.shape else None
    return size if isinstance(size, int) else None


def usable_bias(op: Operation, bias: Tensor | None) -> Tensor | None:
    """Return a bias as a vector, or None.

    Some converters write an empty tensor for no bias, or add axes of size 1.
    """
    if bias is None or 0 in bias.shape:
        return None
    return bias if bias.rank == 1 else op.reshape(bias, [-1])


def accumulator_bias(
    op: Operation, x: Tensor, weights: Tensor, bias: Tensor | None, bias_type: int
) -> Tensor | None:
    """Return the bias, or int32 zeros if there is none and the options ask for that type.

    The bias's dtype is that of the accumulators, which changes how 16-bit activations are rounded.
    """
    bias = usable_bias(op, bias)
    if bias is None and bias_type == _INT32_TYPE and x.dtype == np.int16:
        return constant(np.zeros(weights.static_size(0)), INT32)
    return bias


@builtin("CONV_2D")
def conv_2d(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
    quantized_bias_type: int = 0,
) -> Tensor:
    depth, group_depth = channels(x), channels(weights)
    groups = depth // group_depth if depth and group_depth and depth % group_depth == 0 else 1
    geometry = window(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    layer = layers.Conv(geometry, groups)
    bias = accumulator_bias(op, x, weights, bias, quantized_bias_type)
    return fused(op, layer, fused_activation_function, x, weights, bias)


@builtin("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    depth_multiplier: int,
    fused_activation_function: int,
) -> Tensor:
    filters = channels(weights)
    if filters is None:
        raise Unknown
    # The shapes decide where they can: some converters write a wrong multiplier.
    groups = channels(x) or filters // max(depth_multiplier, 1)
    geometry = window(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    weights = op.transpose(weights, (3, 1, 2, 0))
    layer = layers.Conv(geometry, groups)
    return fused(op, layer, fused_activation_function, x, weights, usable_bias(op, bias))


@builtin("CONV_3D")
def conv_3d(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Tensor:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    layer = layers.Conv(window(padding, (stride_d, stride_h, stride_w), dilations))
    weights = op.transpose(weights, (4, 0, 1, 2, 3))
    return fused(op, layer, fused_activation_function, x, weights, usable_bias(op, bias))


def _spatial(op: Operation, shape: Tensor) -> Tensor:
    shape = op.vector(shape)
    return op.slice(shape, 0, 1, -1) if shape.value is None else ints(shape.array[1:-1])


@builtin("TRANSPOSE_CONV")
def transpose_conv(
    op: Operation,
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    fused_activation_function: int,
) -> Tensor:
    layer = layers.ConvTranspose(window(padding, (stride_h, stride_w)))
    inputs = x, weights, usable_bias(op, bias), _spatial(op, shape)
    return fused(op, layer, fused_activation_function, *inputs)


@builtin("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    op: Operation,
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Tensor:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    layer = layers.ConvTranspose(window(padding, (stride_d, stride_h, stride_w), dilations))
    inputs = x, op.transpose(weights, (3, 0, 1, 2, 4)), usable_bias(op, bias), _spatial(op, shape)
    return fused(op, layer, fused_activation_function, *inputs)


@builtin(*_POOLINGS)
def pool_2d(
    op: Operation,
    x: Tensor,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: int,
) -> Tensor:
    geometry = window(padding, (stride_h, stride_w))
    layer = layers.Pool(_POOLINGS[op.entry.name], (filter_height, filter_width), geometry)
    return fused(op, layer, fused_activation_function, x)


@custom("AveragePool3D", "MaxPool3D")
def pool_3d(
    op: Operation,
    x: Tensor,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    data_format: str = "NDHWC",
) -> Tensor:
    require(data_format == "NDHWC", "the data format must be NDHWC")
    require(padding in ("SAME", "VALID"), "the padding must be SAME or VALID")
    for sizes in (ksize, strides):
        require(
            isinstance(sizes, list) and list(map(type, sizes)) == [int] * 5,
            "ksize and strides must be five integers each",
        )
    pooling = Pooling.MAX if op.entry.name == "MaxPool3D" else Pooling.AVERAGE
    geometry = window(SAME if padding == "SAME" else VALID, tuple(strides[1:4]))
    return op.emit(layers.Pool(pooling, tuple(ksize[1:4]), geometry), x)

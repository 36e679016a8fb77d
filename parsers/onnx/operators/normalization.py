"""Converts normalizations and softmax.

Instance, group, layer and RMS normalization share the Normalize layer. Batch normalization becomes
a multiplication and an addition, which the optimizer can fold into a convolution.
"""

from collections.abc import Sequence

import numpy as np

from ....runtime.network import Builder, Encoding, Tensor, check_limit, constant, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Op, Pooling, Reduction, Window
from ....runtime.network.shapes import axis_of
from ..registry import MICROSOFT, operator
from ..tensors import to_dtype

# A mean that is more standard deviations from zero than this is subtracted before the scale, or the
# two terms would cancel.
_MOST_DEVIATIONS = 32


def _per_channel(net: Builder, values: Tensor, x: Tensor) -> Tensor:
    """Return the values in a shape that broadcasts from the second axis of x on."""
    ones = (1,) * (x.rank - 1 - values.rank)
    if values.value is not None:
        shaped = values.numbers.reshape(values.value.shape + ones)
        return constant(shaped.astype(x.dtype, copy=False), name=values.name)
    return net.cast(net.unsqueeze(values, *range(values.rank, x.rank - 1)), x.dtype)


# The parameters' shapes tell what `spatial` would.
@operator("BatchNormalization", ignores=("spatial",))
def batch_normalization(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        deviation = net.minus(x, net.reduce(Reduction.MEAN, x, axes))
        powers = (x, net.unary(Function.SQUARE, deviation))
        moments = [net.reduce(Reduction.MEAN, power, axes, keep=False) for power in powers]
        for old, new in zip((mean, variance), moments, strict=True):
            share = net.times(net.cast(new, old.dtype), 1 - momentum)
            running.append(net.plus(net.times(old, momentum), share))
        mean, variance = moments
    parameters = (scale, bias, mean, variance)
    if all(tensor.value is not None for tensor in parameters):
        require(len({t.shape for t in parameters}) == 1, "its parameters' shapes differ")
        gain, shift, center, spread = (t.numbers.astype(np.float64) for t in parameters)
        sigma = np.sqrt(spread + epsilon)
        factor = constant(gain / sigma)
        if (np.abs(center) <= _MOST_DEVIATIONS * sigma).all():
            bias, centered = constant(shift - center * gain / sigma), x
        else:
            centered = net.minus(x, _per_channel(net, mean, x))
    else:
        scale, variance = net.cast(scale, x.dtype), net.cast(variance, x.dtype)
        factor = net.times(scale, net.unary(Function.RSQRT, net.plus(variance, epsilon)))
        centered = net.minus(x, _per_channel(net, mean, x))
    scaled = net.times(centered, _per_channel(net, factor, x))
    return [net.plus(scaled, _per_channel(net, bias, x)), *running]


@operator("InstanceNormalization")
def instance_normalization(
    net: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    layer = layers.Normalize(tuple(range(2, x.rank)), epsilon)
    return net.add(layer, x, _per_channel(net, scale, x), _per_channel(net, bias, x))


@operator("GroupNormalization")
def group_normalization_18(
    net: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    """Convert opset 18's form, whose scale and bias are for each group, not each channel."""
    groups = net.reshape(x, 0, num_groups, -1)
    return net.reshape_like(instance_normalization(net, groups, scale, bias, epsilon=epsilon), x)


# `stash_type` only permits less precision.
@operator("GroupNormalization", since=21, ignores=("stash_type",))
def group_normalization(
    net: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    groups = net.add(layers.Normalize((2,), epsilon), net.reshape(x, 0, num_groups, -1))
    scaled = net.times(net.reshape_like(groups, x), _per_channel(net, scale, x))
    return net.plus(scaled, _per_channel(net, bias, x))


def _trailing_axes(x: Tensor, axis: int) -> tuple[int, ...]:
    if x.info.shape is None and axis < 0:
        check_limit("rank", -axis, "the normalized input")
        return tuple(range(axis, 0))
    return tuple(range(axis_of(axis, x.rank), x.rank))


def _inverse_rms(net: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    mean_square = net.reduce(Reduction.MEAN, net.unary(Function.SQUARE, x), axes)
    return net.unary(Function.RSQRT, net.plus(mean_square, epsilon))


@operator("LayerNormalization")
def layer_normalization(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    axes = _trailing_axes(x, axis)
    result = net.add(layers.Normalize(axes, epsilon), x, scale, bias)
    if outputs < 2:
        return [result]
    wide = net.cast(x, to_dtype(stash_type))
    mean = net.reduce(Reduction.MEAN, wide, axes)
    return [result, mean, _inverse_rms(net, net.minus(wide, mean), axes, epsilon)]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    axes = _trailing_axes(x, axis)
    layer = layers.Normalize(axes, epsilon, center=False)
    result = net.cast(net.add(layer, x, scale), scale.dtype)
    if outputs < 2:
        return [result]
    return [result, _inverse_rms(net, net.cast(x, to_dtype(stash_type)), axes, epsilon)]


@operator(MICROSOFT + "SkipLayerNormalization")
def skip_layer_normalization(
    net: Builder,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> list[Tensor]:
    total = net.plus(net.plus(x, bias), skip)
    return [*layer_normalization(net, total, scale, shift, epsilon=epsilon, outputs=outputs), total]


@operator(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    net: Builder,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> list[Tensor]:
    """Convert a residual sum and an RMS normalization, whose output for the mean is zero."""
    total = net.plus(net.plus(x, bias), skip)
    results = rms_normalization(net, total, scale, epsilon=epsilon, outputs=outputs)
    if outputs < 2:
        return results
    result, inverse = results
    return [result, net.expand(like(inverse, 0), net.shape_of(inverse)), inverse, total]


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    net: Builder, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    """Center the input first, since the standard's own formula for the variance cancels."""
    centered = net.minus(x, net.reduce(Reduction.MEAN, x, axes))
    variance = net.reduce(Reduction.MEAN, net.unary(Function.SQUARE, centered), axes)
    return net.divide(centered, net.plus(net.unary(Function.SQRT, variance), epsilon))


@operator("LpNormalization")
def lp_normalization(net: Builder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "p must be 1 or 2")
    wide = net.widened(x)
    powers = net.unary(Function.ABS if p == 1 else Function.SQUARE, wide)
    norm = net.reduce(Reduction.SUM, powers, [axis])
    norm = norm if p == 1 else net.unary(Function.SQRT, norm)
    norm = net.where(net.binary(Op.NOT_EQUAL, norm, 0), norm, 1)
    return net.cast(net.divide(wide, norm), x.dtype)


@operator("LRN")
def local_response_normalization(
    net: Builder,
    x: Tensor,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    wide = net.widened(x)
    # As [batch, channels, positions], the channels are the axis that a pool slides along.
    squares = net.reshape(net.unary(Function.SQUARE, wide), 0, 0, -1)
    window = Window((1,), (1,), (((size - 1) // 2, size // 2),))
    mean = net.add(layers.Pool(Pooling.AVERAGE, (size,), window, count_padding=True), squares)
    base = net.unary(Function.LINEAR, net.reshape_like(mean, x), alpha, bias)
    return net.cast(net.divide(wide, net.binary(Op.POW, base, beta)), x.dtype)


def as_rows(
    net: Builder, layer: layers.Softmax, x: Tensor, axis: int, encoding: Encoding | None = None
) -> Tensor:
    """Add a softmax as before opset 13, where all the axes from `axis` on count as one."""
    if axis == -1 or axis_of(axis, x.rank) == x.rank - 1:
        return net.add(layer, x, encoding=encoding)
    rows = net.add(layers.Flatten(axis), x)
    return net.reshape_like(net.add(layer, rows, encoding=encoding), x)


@operator("Softmax")
def softmax_1(net: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return as_rows(net, layers.Softmax(), x, axis)


@operator("LogSoftmax")
def log_softmax_1(net: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return as_rows(net, layers.Softmax(log=True), x, axis)


@operator("Softmax", since=13)
def softmax(net: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    return net.add(layers.Softmax(axis), x)


@operator("LogSoftmax", since=13)
def log_softmax(net: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    return net.add(layers.Softmax(axis, log=True), x)

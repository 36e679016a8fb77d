"""Converts the experimental operators that ONNX withdrew in opset 10.

Models that were converted from Core ML, Caffe and CNTK still have them, and ONNX Runtime still runs
them in every opset.
"""

from collections.abc import Sequence

from ....runtime.network import Builder, Tensor, constant, require
from ....runtime.network.layers import Function, Reduction
from ....runtime.network.shapes import differ
from ..registry import operator
from .elementwise import activated
from .movement import slice_
from .normalization import mean_variance_normalization

operator("DynamicSlice")(slice_)


@operator("Affine")
def affine(net: Builder, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return net.unary(Function.LINEAR, x, alpha, beta)


@operator("Scale")
def scaled(net: Builder, x: Tensor, *, scale: float = 1.0) -> Tensor:
    return net.times(x, scale)


@operator("ScaledTanh")
def scaled_tanh(net: Builder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return activated(net, x, "ScaledTanh", {"alpha": alpha, "beta": beta})


@operator("ParametricSoftplus")
def parametric_softplus(net: Builder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return activated(net, x, "ParametricSoftplus", {"alpha": alpha, "beta": beta})


@operator("ImageScaler")
def image_scaler(
    net: Builder, x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()
) -> Tensor:
    require(x.rank == 4, "it needs an image of rank 4")
    if not bias:
        return net.times(x, scale)
    require(not differ(x.shape[1], len(bias)), "it needs a bias for each channel")
    return net.plus(net.times(x, scale), net.unsqueeze(constant(bias, x.dtype), 1, 2))


@operator("Crop")
def crop(net: Builder, x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """Cut off the left, top, right and bottom borders. `scale` is a height and width to keep."""
    require(x.rank == 4, "it needs an image of rank 4")
    require(len(border) == 4 and len(scale) in (0, 2), "it needs four borders, and two sizes")
    require(min(*border, *scale) >= 0, "a border or a size is negative")
    for axis, before, after in ((2, border[1], border[3]), (3, border[0], border[2])):
        size = scale[axis - 2] if scale else net.minus(net.size_of(x, axis), before + after)
        # A slice would stop short at the image's edge, where a gather refuses.
        x = net.take(x, net.plus(net.count_up(size), before), axis)
    return x


@operator("MeanVarianceNormalization")
def mean_variance_normalization_1(
    net: Builder, x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    axes = [0, *range(1 if across_channels else 2, x.rank)]
    if normalize_variance:
        return mean_variance_normalization(net, x, axes=axes, epsilon=0.0)
    return net.minus(x, net.reduce(Reduction.MEAN, x, axes))

"""These workloads reduce and normalize. Float reductions and norms accumulate in float64."""

import numpy as np

from ...network import Array, layers
from ...network.layers import Reduction
from .registry import workload


def _extremes(x: Array) -> tuple[float, float]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


@workload(layers.Reduce)
def reduce(layer: layers.Reduce, x: Array, axes: Array | None = None) -> Array:
    axis = None if axes is None else tuple({axis % x.ndim for axis in axes.ravel().tolist()})
    keep, wide = layer.keep_dims, np.float64 if x.dtype.kind == "f" else None
    match layer.reduction:
        case Reduction.MAX:
            result = x.max(axis, keepdims=keep, initial=_extremes(x)[0])
        case Reduction.MIN:
            result = x.min(axis, keepdims=keep, initial=_extremes(x)[1])
        case Reduction.PRODUCT:
            result = x.prod(axis, wide, keepdims=keep)
        case Reduction.SUM:
            result = x.sum(axis, wide, keepdims=keep)
        case Reduction.MEAN:
            total = x.sum(axis, wide, keepdims=keep)
            result = total / (x.size // max(total.size, 1))
    return np.asarray(result)


@workload(layers.ArgExtreme)
def arg_extreme(layer: layers.ArgExtreme, x: Array) -> Array:
    find = np.argmax if layer.largest else np.argmin
    index = find(np.flip(x, layer.axis) if layer.last else x, layer.axis, keepdims=layer.keep_dims)
    return np.asarray(x.shape[layer.axis] - 1 - index if layer.last else index)


@workload(layers.Softmax)
def softmax(layer: layers.Softmax, x: Array) -> Array:
    scaled = x * layer.beta
    shifted = scaled - scaled.max(layer.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = powers.sum(layer.axis, keepdims=True)
    return np.asarray(shifted - np.log(total) if layer.log else powers / total)


@workload(layers.Normalize)
def normalize(
    layer: layers.Normalize, x: Array, scale: Array | None = None, shift: Array | None = None
) -> Array:
    if not x.size:
        return x
    wide = x.astype(np.float64)
    if layer.center:
        wide -= wide.mean(layer.axes, keepdims=True)
    wide /= np.sqrt(np.square(wide).mean(layer.axes, keepdims=True) + layer.epsilon)
    return np.asarray(wide * (1 if scale is None else scale) + (0 if shift is None else shift))

"""This workload resizes one axis at a time, since its filters are all separable.

The other backends take their indices and weights from `axis_taps` too, so that all of them sample
the same coordinates.
"""

from fractions import Fraction
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ...network import Array, layers
from ...network.allocation import check_array
from ...network.layers import Coordinates, Interpolation, Nearest
from .registry import workload
from .reshaping import output_shape

_LARGEST_DENOMINATOR = 1000


class Taps(NamedTuple):
    """Taps give, for each output position, the input indices that it mixes and their weights."""

    indices: Array
    weights: Array
    outside: Array


def _sources(
    layer: layers.Resize, size: int, count: int, scale: float, region: tuple[float, float]
) -> Array:
    """Return the input coordinate of each output position along one axis."""
    at = np.arange(count, dtype=np.float64)
    aligned = int(layer.coordinates is Coordinates.ALIGN_CORNERS and count > 1)
    if layer.single_precision:
        shifted = np.float32(at + (layer.coordinates is Coordinates.TF_HALF_PIXEL) / 2)
        stride = np.float32(size - aligned) / np.float32(count - aligned)
        return np.asarray(shifted * stride, np.float64)
    if layer.fixed_point:
        step = (1024 * (size - aligned) + (count - aligned) // 2) // (count - aligned)
        centred = layer.coordinates is Coordinates.HALF_PIXEL
        return (at * step + centred * (step // 2 - 512)) / 1024
    match layer.coordinates:
        case Coordinates.ASYMMETRIC:
            return at / scale
        case Coordinates.ALIGN_CORNERS:
            return at * (size - 1) / (count - 1) if count > 1 else at * 0
        case Coordinates.TF_HALF_PIXEL:
            return (at + 0.5) / scale
        case Coordinates.CROP:
            start, end = region
            share = at / (count - 1) if count > 1 else at + 0.5
            return (start + share * (end - start)) * (size - 1)
        case Coordinates.PYTORCH_HALF_PIXEL if count == 1:
            return at
        case Coordinates.HALF_PIXEL_SYMMETRIC:
            return (at + 0.5) / scale - 0.5 + size / 2 * (1 - count / (scale * size))
        case _:
            return (at + 0.5) / scale - 0.5


def _ratio_of(scale: float, of_lengths: float) -> float:
    """Recover the exact ratio behind a scale.

    A file rounds a scale such as 1/5 to float32, which would move a position off its pixel.
    """
    if np.float32(of_lengths) == scale:
        return of_lengths
    simple = float(Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR))
    return simple if np.float32(simple) == scale else scale


def cubic_weight(distance: Array, a: float) -> Array:
    """Evaluate Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def axis_taps(
    layer: layers.Resize,
    size: int,
    count: int,
    scale: float | None,
    region: tuple[float, float] = (0, 1),
) -> Taps:
    scale = _ratio_of(scale, count / size) if scale else count / size
    check_array((count,), float, "the positions that a resize reads")
    # Rounding removes the noise of the division, which would otherwise decide ties.
    sources = _sources(layer, size, count, scale, region).round(9)[:, None]
    if layer.interpolation is Interpolation.NEAREST:
        shift = {Nearest.ROUND_UP: 0.5, Nearest.ROUND_DOWN: -0.5}.get(layer.nearest, 0)
        rounding = np.floor if layer.nearest in (Nearest.FLOOR, Nearest.ROUND_UP) else np.ceil
        indices, weights = rounding(sources + shift), np.ones_like(sources)
    else:
        squeeze = min(scale, 1) if layer.antialias else 1
        indices, weights = _filter_taps(layer, sources, size, squeeze)
    crops = layer.coordinates is Coordinates.CROP
    outside = ((sources < 0) | (sources > size - 1))[:, 0] if crops else np.zeros(count, bool)
    return Taps(np.minimum(np.maximum(indices, 0), size - 1).astype(np.intp), weights, outside)


def _filter_taps(
    layer: layers.Resize, sources: Array, size: int, squeeze: float
) -> tuple[Array, Array]:
    """Return the indices and weights of a linear or cubic filter, which `squeeze` widens."""
    cubic = layer.interpolation is Interpolation.CUBIC
    reach = ceil((2 if cubic else 1) / squeeze)
    check_array((len(sources), 2 * reach), float, "the positions that a resize reads")
    indices = np.floor(sources) + np.arange(1.0 - reach, reach + 1)
    distance = np.abs(indices - sources)
    # Each new input size makes these tables, so the usual filter skips what it does not need.
    if reach == 1 and not layer.exclude_outside:
        return indices, 1 - distance
    distance *= squeeze
    weights = cubic_weight(distance, layer.cubic_a) if cubic else np.maximum(1 - distance, 0)
    if layer.exclude_outside:
        weights *= (indices >= 0) & (indices < size)
    return indices, weights / weights.sum(1, keepdims=True)


@workload(layers.Resize)
def resize(
    layer: layers.Resize,
    x: Array,
    scales: Array | None,
    sizes: Array | None = None,
    region: Array | None = None,
) -> Array:
    shape = output_shape(layer, x, scales, sizes, region)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    result, outside = x, np.zeros((1,) * x.ndim, bool)
    for index, axis in enumerate(layer.axes):
        crop: Any = (0, 1) if region is None else region.reshape(2, -1)[:, index].tolist()
        scale = None if scales is None else float(scales.ravel()[index])
        taps = axis_taps(layer, x.shape[axis], shape[axis], scale, crop)
        grown = (*result.shape[:axis], shape[axis], *result.shape[axis + 1 :])
        check_array(grown, x.dtype, "a partly resized tensor")
        along = (-1,) + (1,) * (x.ndim - 1 - axis)
        outside = outside | taps.outside.reshape(along)
        if layer.interpolation is Interpolation.NEAREST:
            result = result.take(taps.indices[:, 0], axis)
        else:
            pairs = zip(taps.indices.T, taps.weights.T, strict=True)
            result = np.asarray(sum(result.take(at, axis) * w.reshape(along) for at, w in pairs))
    return np.where(outside, layer.outside_value, result) if outside.any() else result

"""Converts Resize and Upsample.

ONNX lists a scale or size for every axis, and most stay as they are. The layer gets only those that
change, so an image is resized channels-last like its neighbours.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....runtime.network import FLOAT32, Builder, Tensor, constant, ints, layers, require
from ....runtime.network.layers import Coordinates, Interpolation, Nearest
from ....runtime.network.shapes import axes_of
from ..registry import choice, operator, present


@operator("Resize", since=11)
def resize(
    net: Builder,
    x: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    layer = layers.Resize(
        axes_of(axes or range(x.rank), x.rank),
        choice(Interpolation, mode),
        choice(Coordinates, coordinate_transformation_mode),
        choice(Nearest, nearest_mode),
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value,
    )
    sizes = present(sizes)
    scales = None if sizes else present(scales)
    require(scales or sizes, "it needs scales or sizes")
    if sizes is not None and keep_aspect_ratio_policy != "stretch":
        choose = choice({"not_larger": np.min, "not_smaller": np.max}, keep_aspect_ratio_policy)
        before = np.array([x.static_size(axis) for axis in layer.axes])
        require(
            before.all() and len(before) == len(sizes.ints) > 0, "it needs a size for each axis"
        )
        factor = choose(np.array(sizes.ints) / before)
        scales, sizes = constant([factor] * len(before)), ints(np.floor(factor * before + 0.5))
    if layer.coordinates is Coordinates.CROP:
        return net.add(layer, x, scales, sizes, present(region))
    return _on_changing_axes(net, layer, x, scales, sizes)


def _on_changing_axes(
    net: Builder, layer: layers.Resize, x: Tensor, scales: Tensor | None, sizes: Tensor | None
) -> Tensor:
    """Resize only the axes that change, and channels-last if the batch and channels stay."""
    changes = [True] * len(layer.axes)
    if scales is not None and scales.value is not None:
        changes = (scales.numbers.ravel() != 1).tolist()
    elif sizes is not None and len(sizes.dims) == len(layer.axes):
        changes = [x.shape[axis] != n for axis, n in zip(layer.axes, sizes.dims, strict=True)]
    require(len(changes) == len(layer.axes), f"it needs {len(layer.axes)} scales")
    kept = [index for index, changed in enumerate(changes) if changed]
    if not kept:
        return x
    if not all(changes):
        scales, sizes = (tensor and net.take(tensor, kept) for tensor in (scales, sizes))
    axes = tuple(layer.axes[index] for index in kept)
    if min(axes) < 2:
        return net.add(replace(layer, axes=axes), x, scales, sizes)
    layer = replace(layer, axes=tuple(axis - 1 for axis in axes))
    return net.channels_first(net.add(layer, net.channels_last(x, x.rank), scales, sizes), x.rank)


@operator("Resize", since=10)
@operator("Upsample", since=9)
def resize_10(net: Builder, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    interpolation = choice(Interpolation, mode.removeprefix("bi"))
    layer = layers.Resize(tuple(range(x.rank)), interpolation, Coordinates.ASYMMETRIC)
    if interpolation is Interpolation.NEAREST:
        # The standard names no rounding here. ONNX Runtime rounds up on the axes that shrink.
        factors = scales.numbers
        shrinking = replace(layer, nearest=Nearest.CEIL)
        x = _on_changing_axes(net, shrinking, x, constant(np.minimum(factors, 1)), None)
        scales = constant(np.maximum(factors, 1))
    return _on_changing_axes(net, layer, x, scales, None)


@operator("Upsample")
def upsample_7(
    net: Builder, x: Tensor, *, scales: Sequence[float], mode: str = "nearest"
) -> Tensor:
    return resize_10(net, x, constant(scales, FLOAT32), mode=mode)

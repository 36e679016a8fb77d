"""The Resize layer, which covers the interpolations and coordinate systems of both formats."""

from dataclasses import replace
from enum import Enum
from math import floor, inf

import numpy as np

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..shapes import Dim, Shape, Symbol, axes_of, differ, unknown_sizes
from ..tape import recorded
from ..types import kind_of
from .traits import Inputs, Permutation, Transposable, given, has_same_shape


class Interpolation(Enum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Coordinates(Enum):
    """These are the ways to map an output position to the input, under their ONNX names."""

    ASYMMETRIC = "asymmetric"
    ALIGN_CORNERS = "align_corners"
    HALF_PIXEL = "half_pixel"
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"
    TF_HALF_PIXEL = "tf_half_pixel_for_nn"
    CROP = "tf_crop_and_resize"


class Nearest(Enum):
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND_DOWN = "round_prefer_floor"
    ROUND_UP = "round_prefer_ceil"


@with_parameters
class Resize(Transposable):
    """A Resize resamples `axes` by a scale for each, to a size for each, or both.

    With both, the sizes give the shape and the scales map the coordinates. The last input is
    the region for Coordinates.CROP: every axis's start, then every axis's end, from 0 to 1.
    """

    takes_quantized = True
    takes = ANY_KIND
    sizing_inputs = (1, 2, 3)

    axes: tuple[int, ...]
    interpolation: Interpolation
    coordinates: Coordinates
    nearest: Nearest = Nearest.FLOOR
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    outside_value: float = 0.0
    # Positions are worked out in 1024ths, with a rounded step, as in TFLite's integer kernel.
    fixed_point: bool = False
    # They are worked out in float32, where one on a border may fall to the pixel before it.
    single_precision: bool = False

    def shape(
        self,
        x: Tensor,
        scales: Tensor | None,
        sizes: Tensor | None = None,
        region: Tensor | None = None,
    ) -> Shape:
        mixes = self.interpolation is not Interpolation.NEAREST
        require(not (mixes and x.dtype.hasobject), "it does not mix strings")
        for tensor, count in ((scales, len(self.axes)), (region, 2 * len(self.axes))):
            if tensor and tensor.value is not None:
                is_real = kind_of(tensor.dtype) in "bif" and tensor.value.size == count
                is_finite = is_real and all(-inf < number < inf for number in elements_of(tensor))
                require(is_finite, f"it needs {count} scales or bounds")
        require(all(0 <= axis < x.rank for axis in self.axes), "a resized axis does not exist")
        require(scales or sizes, "it needs scales or sizes")
        if sizes is not None:
            resized = sizes.dims
        elif scales is None or scales.value is None:
            resized = unknown_sizes(len(self.axes))
        else:
            factors = elements_of(scales)
            require(all(0 < factor < 2**31 for factor in factors), "a scale is out of range")
            resized = tuple(map(_scaled, (x.shape[axis] for axis in self.axes), factors))
        require(len(resized) == len(self.axes), f"it needs {len(self.axes)} sizes")
        shape = list(x.shape)
        for axis, size in zip(self.axes, resized, strict=True):
            require(isinstance(size, Symbol) or size >= 0, "a size is negative")
            require(shape[axis] != 0 or not differ(size, 0), "an empty axis cannot grow")
            shape[axis] = size
        return tuple(shape)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        shifted = self.coordinates in (Coordinates.CROP, Coordinates.TF_HALF_PIXEL)
        if shifted or not has_same_shape(inputs, output):
            return False
        return (scales := given(inputs, 1)) is None or bool((scales.real_value() == 1).all())

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return self.axes

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        axes = axes_of(self.axes, len(permutation))
        return replace(self, axes=tuple(permutation[axis] for axis in axes)), inputs[1:]


def elements_of(tensor: Tensor) -> list[float]:
    """Return the known scales or bounds. In a plan they stay traced, so that they may change."""
    array = tensor.array if tensor.array.dtype.hasobject else tensor.real_value()
    numbers: list[float] = array.ravel().tolist()
    return numbers


def _scaled(size: Dim, factor: float) -> Dim:
    if isinstance(size, int):
        return _rounded_down(size, factor)
    return size * int(factor) if factor == int(factor) else Symbol()


@recorded
def _rounded_down(size: int, factor: float) -> int:
    return floor(np.float32(size) * np.float32(factor))

"""Changes of type and of encoding."""

from enum import Enum

import numpy as np

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape
from ..types import FLOAT32
from .elementwise import Pointwise
from .traits import Inputs


class PowerRounding(Enum):
    """How a number becomes a power of two, for float8_e8m0fnu."""

    UP = "up"
    DOWN = "down"
    NEAREST = "nearest"


class Conversion(Pointwise):
    """The base of the layers that give the same values in another type."""

    importance = 1

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return True


class QuantizeConversion(Conversion):
    """To or from codes. It waits for the optimizer, which must first see the quantization."""


@with_parameters
class Cast(Conversion):
    takes = ANY_KIND

    to: DType
    # For 8-bit and smaller floats: a value out of range becomes the largest finite one.
    saturate: bool = True
    rounding: PowerRounding = PowerRounding.UP
    # It is a step of another operator, not a cast that the file asks for.
    implicit: bool = False

    def dtype(self, x: Tensor) -> DType:
        return self.to

    @property
    def is_discontinuous(self) -> bool:
        return self.to.kind != "f"


@with_parameters
class Bitcast(Layer):
    """The same bytes as another type. Where the widths differ, the last axis makes up for it."""

    takes = ANY_KIND

    to: DType

    def dtype(self, x: Tensor) -> DType:
        require(not x.dtype.hasobject and not self.to.hasobject, "strings have no bit pattern")
        return self.to

    def shape(self, x: Tensor) -> Shape:
        before, after = x.dtype.itemsize, self.to.itemsize
        if before >= after:
            return x.shape if before == after else (*x.shape, before // after)
        require(x.shape[-1:] == (after // before,), f"the last axis must be {after // before}")
        return x.shape[:-1]


@with_parameters
class Quantize(QuantizeConversion):
    """The same real values in the output's encoding. The input may be quantized too."""


@with_parameters
class Dequantize(QuantizeConversion):
    """A quantized tensor's values as float32."""


@with_parameters
class Reinterpret(Conversion):
    """The same stored integers with the output's quantization, or with none.

    ONNX keeps quantization on operators. Its QuantizeLinear is a Quantize, then a Reinterpret
    that drops the quantization; DequantizeLinear is the reverse.
    """

    takes = ANY_KIND

    def dtype(self, x: Tensor) -> DType:
        return x.dtype


@with_parameters
class DynamicQuantize(Layer):
    """To uint8 over the input's range, widened to include zero: the codes, scale and zero point."""

    def dtype(self, x: Tensor) -> list[DType]:
        return [np.dtype(np.uint8), FLOAT32, np.dtype(np.uint8)]

    def shape(self, x: Tensor) -> list[Shape | None]:
        return [x.info.shape, (), ()]

"""These layers change a tensor's dtype or its quantization."""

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
    """This says how a number is rounded to a power of two, for float8_e8m0fnu."""

    UP = "up"
    DOWN = "down"
    NEAREST = "nearest"


class Conversion(Pointwise):
    """A conversion is an elementwise change of dtype or of quantization."""

    importance = 1

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return True


class QuantizeConversion(Conversion):
    """This conversion quantizes or dequantizes.

    The builder does not fold it into a constant, since the optimizer must first see the
    quantization.
    """


@with_parameters
class Cast(Conversion):
    takes = ANY_KIND

    to: DType
    # For floats of 8 bits or fewer, a value out of range becomes the largest finite one.
    saturate: bool = True
    rounding: PowerRounding = PowerRounding.UP
    # An implicit cast is part of another operator, and not one that the file asks for.
    implicit: bool = False

    def dtype(self, x: Tensor) -> DType:
        return self.to

    @property
    def is_discontinuous(self) -> bool:
        return self.to.kind != "f"


@with_parameters
class Bitcast(Layer):
    """A bitcast reads the same bytes as another dtype. A last axis makes up for another width."""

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
    """This layer quantizes real values as its output says, or requantizes a quantized input."""


@with_parameters
class Dequantize(QuantizeConversion):
    """This layer gives a quantized tensor's real values as float32."""


@with_parameters
class Reinterpret(Conversion):
    """This layer keeps the stored integers, and gives them the output's quantization, or none.

    ONNX keeps quantization on operators. Its QuantizeLinear is a Quantize, then a Reinterpret that
    drops the quantization; DequantizeLinear is the reverse.
    """

    takes = ANY_KIND

    def dtype(self, x: Tensor) -> DType:
        return x.dtype


@with_parameters
class DynamicQuantize(Layer):
    """This layer quantizes to uint8 over the input's range, widened to include zero.

    It gives the stored integers, the scale and the zero point.
    """

    def dtype(self, x: Tensor) -> list[DType]:
        return [np.dtype(np.uint8), FLOAT32, np.dtype(np.uint8)]

    def shape(self, x: Tensor) -> list[Shape | None]:
        return [x.info.shape, (), ()]

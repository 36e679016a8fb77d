"""Declares the arguments that many kernels share. The others stand beside their workloads.

Each `Struct` is declared once, in Python, so that the two languages cannot disagree on a layout.
At build time native/declare.py reads the source, and writes the C++ structs with the enums and
the `Final` constants. Sizes and strides count elements unless their names say bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Final, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from ....memory.store import Blob
from ....network import Bounds, DType, LayerError, Tensor, require
from ....network.layers import Function, Op, Unary
from ...element_types import is_bytes
from ...views import Sizes, View
from .storage import storage_bounds, storage_zero_point

T = TypeVar("T")
Int32: TypeAlias = int
Float64: TypeAlias = float
# An indirect field is a pointer to a struct, which the plan keeps alive.
Indirect: TypeAlias = Annotated[T, "pointer"]

MAX_RANK: Final = 8
MAX_OPERANDS: Final = 6
MAX_ACTIVATIONS: Final = 3
MAX_SCORE_STEPS: Final = 8


@dataclass_transform(kw_only_default=True)
class Struct:
    """A struct holds a kernel's arguments, or a part of them.

    A field that is left out, or None, is zero. In C++ a View becomes a Ref, and a Blob a pointer.
    """

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def replace(self, **fields: Any) -> Self:
        return type(self)(**self.__dict__ | fields)


class Type(Enum):
    """A type names a dtype to the kernels. INT8 is in storage form, with its top bit flipped."""

    BOOL = auto()
    UINT8 = auto()
    INT8 = auto()
    UINT16 = auto()
    INT16 = auto()
    UINT32 = auto()
    INT32 = auto()
    UINT64 = auto()
    INT64 = auto()
    FLOAT16 = auto()
    BFLOAT16 = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()


@cache
def type_of(dtype: DType) -> Type:
    return Type[dtype.name.upper()]


class Activation(Struct):
    function: Function
    alpha: float
    beta: float

    @staticmethod
    def of(layer: Unary) -> Activation:
        return Activation(function=layer.function, alpha=layer.alpha, beta=layer.beta)


class QuantizedRange(Struct):
    """A scaled value is quantized by rounding it, adding the zero point and clamping it.

    All three numbers are in storage form.
    """

    zero_point: Int32
    low: Int32 = 0
    high: Int32 = 0

    @staticmethod
    def of(tensor: Tensor, clamp: Bounds) -> QuantizedRange:
        low, high = storage_bounds(tensor, clamp)
        return QuantizedRange(zero_point=storage_zero_point(tensor), low=low, high=high)


class QuantizedAdd(Struct):
    """Two 8-bit tensors are added as a * a_scale + b * b_scale + offset.

    That gives the sum in units of the output's scale.
    """

    a_scale: float
    b_scale: float
    offset: float
    quantized: QuantizedRange

    @staticmethod
    def suits(a: Tensor, b: Tensor, output: Tensor) -> bool:
        """Return whether the tensors can be added in this way.

        If an input's scale were many times the output's, the offset's rounding error would show.
        """
        if not (is_bytes(a) and is_bytes(b) and is_bytes(output)):
            return False
        assert a.quantization and b.quantization and output.quantization
        largest = max(a.quantization.scale, b.quantization.scale)
        return bool(largest < 1024 * output.quantization.scale)

    @staticmethod
    def of(a: Tensor, b: Tensor, output: Tensor, clamp: Bounds, b_sign: int = 1) -> QuantizedAdd:
        assert a.quantization and b.quantization and output.quantization
        a_scale = float(a.quantization.scale / output.quantization.scale)
        b_scale = b_sign * float(b.quantization.scale / output.quantization.scale)
        offset = -(a_scale * storage_zero_point(a) + b_scale * storage_zero_point(b))
        quantized = QuantizedRange.of(output, clamp)
        return QuantizedAdd(a_scale=a_scale, b_scale=b_scale, offset=offset, quantized=quantized)


class Epilogue(Struct):
    """An epilogue is what a kernel does to each accumulator before it stores it.

    Each blob has an entry for each output channel, padded to whole vectors.
    """

    bias: Blob[np.float32] | None = None
    # For a dynamically quantized input, this is minus each column's sum of weights.
    integer_bias: Blob[np.int32] | None = None
    weight_offsets: Blob[np.int32] | None = None  # These are the negated zero points.
    scales: Blob[np.float32] | None = None
    has_residual: bool = False
    residual: View | None = None  # It is laid out like the output.
    # These apply to a float output, after the residual.
    slopes: Blob[np.float32] | None = None
    low: float = 0
    high: float = 0
    activation_count: Int32 = 0
    activations: Annotated[Sequence[Activation], MAX_ACTIVATIONS] = ()
    # These apply to a quantized output.
    quantized: QuantizedRange | None = None
    sum: QuantizedAdd | None = None

    def adding(self, residual: View | None) -> Epilogue:
        return self if residual is None else self.replace(has_residual=True, residual=residual)


class Geometry(Struct):
    """A geometry describes a window that slides over a channels-last image."""

    batch: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    pad_top: int
    pad_left: int

    @staticmethod
    def of(
        image: Sizes,
        output: Sizes,
        kernel: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        dilations: Sizes = (1, 1),
        pads: Sizes = (0, 0),
    ) -> Geometry:
        # Offsets and scratch sizes are small multiples of the padded image, and have 63 bits.
        rows = image[1] + output[1] * strides[0] + kernel[0] * dilations[0]
        columns = image[2] + output[2] * strides[1] + kernel[1] * dilations[1]
        require(rows * columns * image[3] <= 2**54, "its padded input is too large to address")
        values = *image, *output[1:3], *kernel, *strides, *dilations, *pads
        return Geometry.from_numbers(values)

    @staticmethod
    def from_numbers(numbers: Sizes) -> Geometry:
        return Geometry(**dict(zip(Geometry.__annotations__, numbers, strict=True)))

    @property
    def numbers(self) -> Sizes:
        return tuple(vars(self).values())

    @property
    def pixels(self) -> int:
        """Return the number of output pixels in the whole batch."""
        return self.batch * self.out_height * self.out_width

    def input_rows(self, band: int) -> int:
        """Return how many input rows a band of output rows reads, padding included."""
        return (band - 1) * self.stride_y + (self.kernel_height - 1) * self.dilation_y + 1

    def input_width(self) -> int:
        return (self.out_width - 1) * self.stride_x + (self.kernel_width - 1) * self.dilation_x + 1


class ExcessProducts(Struct):
    """These are the parts of int8 weights that formats/saturation.py split off.

    Each takes an extra k-step of the microkernel, so that no 16-bit sum saturates.
    """

    # This has each column vector's first k-step, and then the end of the last.
    starts: Blob[np.int32]
    places: Blob[np.int32]  # Each k-step names a run of the input, and a byte in it.
    weights: Blob[np.int32]  # Each k-step has a vector with four weights in each lane.


class Panels(Struct):
    """A matrix of [K, columns] is packed as panels that are `vectors` vectors wide.

    The last panel may be narrower. A panel holds its rows one after another. For 8-bit weights, a
    row has four consecutive k for each column; or two, where weights are widened to 16 bits; or
    eight, where an instruction takes that many.
    """

    data: Blob[Any]
    columns: int
    vectors: int
    block: int = 0  # This many panels form a cache block.
    # If it is set, a row has four k even where weights are otherwise widened.
    extra: ExcessProducts | None = None


class Loops(Struct):
    """A loop nest has a size for each loop, and each operand's strides, the output's first."""

    rank: int
    sizes: Annotated[Sequence[int], MAX_RANK]
    strides: Annotated[Sequence[Sequence[int]], MAX_OPERANDS, MAX_RANK]

    @staticmethod
    def of(sizes: list[int], layouts: list[list[int]], least_rank: int = 0) -> Loops:
        if len(sizes) > MAX_RANK:
            raise LayerError(f"it needs over {MAX_RANK} nested loops; use the reference backend")
        if (extra := least_rank - len(sizes)) > 0:
            sizes, layouts = [1] * extra + sizes, [[0] * extra + layout for layout in layouts]
        return Loops(rank=len(sizes), sizes=sizes, strides=layouts)


class ElementwiseArgs(Struct):
    operands: Annotated[Sequence[View], MAX_OPERANDS]
    loops: Loops
    element_bytes: int
    op: Op | None = None
    epilogue: Epilogue | None = None


class MapArgs(Struct):
    """These serve a map between dense arrays: a quantization, a dequantization or a lookup."""

    x: View
    y: View
    size: int
    scale: float = 0
    quantized: QuantizedRange | None = None
    table: Blob[np.uint8] | None = None

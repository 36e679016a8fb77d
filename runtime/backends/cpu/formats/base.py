"""What a weight format provides, and the arguments of its kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....memory.store import Block, WeightStore
from ....network import FLOAT32, Array, DType, Node, layers
from ....network.layers.fused import FusedProduct
from ...views import View
from ..arguments import Activation, Epilogue, Geometry, Indirect, Int32, Panels, Struct
from ..executor import Machine, dtype_of
from ..planner import Planner
from . import packing
from .filters import Filters

T = TypeVar("T")


class Coding(Struct):
    """Weights that stay codes in a float product. Each `span` terms of a panel are a row of scales,
    then rows of 32-bit words, with a word's first code in its top bits.
    """

    bits: int
    span: int


class ConvArgs(Struct):
    """Also FullyConnected, as an image that is one pixel wide."""

    x: View | None = None
    y: View | None = None
    geometry: Geometry
    x_batch_stride: int = 0
    x_row_stride: int = 0
    x_pixel_stride: int = 0
    y_pixel_stride: int
    # Each output pixel reads `run_count` runs of `run_length` elements, at these byte offsets.
    runs: Block[np.int64] | None = None
    run_count: int
    run_length: int
    weights: Panels
    coding: Coding | None
    epilogue: Epilogue
    band: int  # output rows to compute at once
    column_parts: int = 0  # tiles that share the same rows
    staged_width: int = 0  # if not 0, each band is first copied, with its padding, at this width
    staged_bytes: int = 0  # the scratch memory that staging takes; the product may use what follows
    input_zero_point: Int32
    # If set, the input is this layer's output, computed a band at a time.
    depthwise: Indirect[DepthwiseArgs] | None = None
    # For an input that was quantized in this run: each row's RowQuantization, or one for all.
    dynamic: bool = False
    row_quantization: View | None = None
    row_quantization_stride: int = 0


class DepthwiseArgs(Struct):
    # If set, the input is this layer's output. The rows that a band reads are computed into the
    # first `window_bytes` of the scratch memory.
    source: Indirect[ConvArgs] | None = None
    window_bytes: int = 0
    x: View | None = None
    y: View | None = None
    geometry: Geometry | None = None
    weights: Block[Any]
    epilogue: Epilogue
    # For bytes only:
    input_zero_point: Int32 = 0
    # For each quad of taps, minus the weights' zero point.
    weight_offsets: Block[Any] | None = None
    period: int = 0  # the vectors after which a row's channels line up again
    band: int = 0  # output rows to stage at once


class RowQuantization(Struct):
    scale: float
    zero_point: Int32


class DynamicQuantizeArgs(Struct):
    decode: bool  # y is float: the values that the codes stand for
    x: View
    y: View
    quantization: View
    rows: int
    length: int


class PackedMatrix(NamedTuple):
    """Filters as one matrix. It depends on no bias or epilogue, so layers share it."""

    panels: Panels
    # The layer's output channel for each column, and the input channels that it reads.
    channels: Array
    depth: int
    # The runs of a window that the filters span, and how often the weights go through them.
    run_count: int
    run_length: int
    tile_rows: int
    streamed_bytes: int  # the weights as the tiles read them
    passes: int = 1
    coding: Coding | None = None
    # Of byte weights, for each column: their sum less the zero points, and minus the zero point.
    sums: Array | None = None
    offsets: Block[np.int32] | None = None


class Format(ABC):
    """One layer's weights: how they are packed, and which kernels multiply by them."""

    matrix_kernel: ClassVar[str]
    depthwise_kernel: ClassVar[str]
    # The bytes of an input element, and about how many products a lane sums in a cycle.
    input_bytes: ClassVar[int]
    macs_a_lane: ClassVar[int]
    input_zero_point = 0
    output_type: DType = FLOAT32

    def __init__(self, layer: FusedProduct, machine: Machine, store: WeightStore) -> None:
        self.layer, self.machine, self.store = layer, machine, store
        self.node = layer.product
        (self.x, self.weights), self.bias = self.node.operands[:2], self.node.input(2)

    @staticmethod
    @abstractmethod
    def takes(node: Node) -> bool: ...

    @abstractmethod
    def filters(self) -> Filters: ...

    @abstractmethod
    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        """From filters of [columns, height, width, channels]."""

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        """From filters of [channels, height, width, 1], for a format that takes convolutions."""
        raise NotImplementedError

    def matrix(self) -> PackedMatrix:
        """A fully connected layer's weights."""
        depth = np.asarray(self.weights.value).shape[-1]
        return self.shared("matrix", lambda: self.pack(self.filters().as_image((1, 1)), depth))

    def shared(self, layout: Hashable, pack: Callable[[], T]) -> T:
        """What `pack` makes of the weights, which it does once for all that ask."""
        return self.store.derive(self.weights, (type(self), self.machine.isa, layout), pack)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        return self.float_epilogue(matrix.channels)

    def float_epilogue(self, channels: Array) -> Epilogue:
        layer, bias = self.layer, self.bias.real_value() if self.bias else 0
        return Epilogue(
            bias=self.by_column(bias, channels),
            slopes=None if layer.slopes is None else self.by_column(layer.slopes, channels),
            low=layer.bounds[0],
            high=layer.bounds[1],
            activation_count=len(layer.activations),
            activations=list(map(Activation.of, layer.activations)),
        )

    def by_column(
        self, values: ArrayLike, channels: Array, dtype: DTypeLike = FLOAT32
    ) -> Block[Any]:
        """From one value, or one for each of the layer's output channels."""
        columns = for_channels(values, channels)
        return self.store.pack(packing.per_column(columns, len(channels), dtype))

    def panels(self, packed: packing.Packed) -> Panels:
        data = self.store.pack(packed.data)
        return Panels(data=data, columns=packed.columns, vectors=packed.vectors)

    def read(self, plan: Planner) -> View:
        return plan.real(self.x)

    def read_rows(self, plan: Planner) -> tuple[View, View | None]:
        """A fully connected layer's input as a matrix, and its RowQuantization if it has any."""
        # Weights that the byte kernels do not take meet the codes' real values.
        return self.quantized_rows(plan, decode=True)[0], None

    def quantized_rows(self, plan: Planner, decode: bool) -> tuple[View, View | None]:
        assert isinstance(self.node.layer, layers.FullyConnected)
        x, mode = as_rows(plan, self.read(plan)), self.node.layer.dynamic
        if mode is None:
            return x, None
        key = self.x, mode, decode
        if key not in plan.shared:
            x, rows = plan.dense(x), x.shape[0] if mode is layers.Dynamic.PER_ROW else 1
            y = plan.new(x.shape, x.dtype if decode else np.dtype(np.uint8))
            scales, length = plan.new((rows,), dtype_of(RowQuantization)), x.size // rows
            args = DynamicQuantizeArgs(
                decode=decode, x=x, y=y, quantization=scales, rows=rows, length=length
            )
            plan.step("quantize_dynamically", args, plan.tiles(0.4 * x.size, rows), length * decode)
            plan.shared[key] = y, scales
        return plan.shared[key][0], plan.shared[key][1]

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        """The bytes that the product itself needs."""
        return 0

    def depthwise_scratch(self, geometry: Geometry, band: int) -> int:
        return 0

    def prepares_rows(self, matrix: PackedMatrix) -> bool:
        """Whether each block of panels sums or widens the input's rows again."""
        return False

    def overreads(self, matrix: PackedMatrix) -> bool:
        """Whether the kernel reads past the end of a run."""
        return False


def for_channels(values: ArrayLike, channels: Array) -> Array:
    flat = np.ravel(values)
    return np.broadcast_to(flat, len(channels)) if flat.size == 1 else flat[channels]


def as_rows(plan: Planner, view: View) -> View:
    """As a matrix whose rows are contiguous."""
    shape = view.size // view.shape[-1], view.shape[-1]
    rows = plan.reshape(view, shape)
    return rows if rows.strides[1] == 1 or shape[1] == 1 else plan.reshape(plan.dense(view), shape)

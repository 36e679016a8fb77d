"""What a weight format provides, and the arguments of its kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from math import prod
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....memory.store import Blob, WeightStore
from ....network import FLOAT32, Array, DType, Node, layers
from ....network.layers.fused import FusedProduct
from ...views import View
from ..arguments.structs import Activation, Epilogue, Geometry, Indirect, Int32, Panels, Struct
from ..executor import Machine
from ..planning.planner import Planner
from . import packing
from .dynamic import add_rounding
from .filters import Filters

T = TypeVar("T")


class Coding(Struct):
    """Weights that stay codes in a float product. Each `span` terms of a panel are a row of scales,
    then rows of 32-bit words, with a word's first signed byte in its top bits, or else as
    PackedInt4 has them. With 16 bits they are bfloat16, and have no scales.
    """

    bits: int
    span: int
    rounds_inputs: bool = False  # to bfloat16
    # See product_nibbles.cpp:
    has_offsets: bool = False
    has_short_scales: bool = False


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
    runs: Blob[np.int64] | None = None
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
    weights: Blob[Any]
    epilogue: Epilogue
    # For bytes only:
    input_zero_point: Int32 = 0
    # For each quad of taps, minus the weights' zero point.
    weight_offsets: Blob[Any] | None = None
    period: int = 0  # the vectors after which a row's channels line up again
    band: int = 0  # output rows to stage at once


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
    offsets: Blob[np.int32] | None = None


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
        self.dynamic: layers.Dynamic | None = getattr(self.node.layer, "dynamic", None)

    @staticmethod
    @abstractmethod
    def takes(node: Node) -> bool: ...

    def filters(self) -> Filters:
        raise NotImplementedError

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        """From filters of [columns, height, width, channels]."""
        raise NotImplementedError

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        """From filters of [channels, height, width, 1], for a format that takes convolutions."""
        raise NotImplementedError

    def matrix(self) -> PackedMatrix:
        """A fully connected layer's weights."""
        depth = self.weights.static_size(-1)
        return self.shared("matrix", lambda: self.pack(self.filters().as_image((1, 1)), depth))

    def shared(self, layout: Hashable, pack: Callable[[], T]) -> T:
        """What `pack` makes of the weights, which it does once for all that ask."""
        format = type(self).__name__, self.machine.isa, layout
        return self.store.derive(self.weights, format, pack)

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
    ) -> Blob[Any]:
        """From one value, or one for each of the layer's output channels."""
        columns = for_channels(values, channels)
        return self.store.pack(packing.per_column(columns, len(channels), dtype))

    def panels(self, packed: packing.Packed) -> Panels:
        data = self.store.pack(packed.data)
        return Panels(data=data, columns=packed.columns, vectors=packed.vectors)

    def read(self, plan: Planner) -> tuple[View, View | None]:
        """The input as the kernels take it, and its RowQuantization if it has any."""
        x = plan.real(self.x)
        return add_rounding(plan, x, self.dynamic, self.weights) if self.dynamic else x, None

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
    shape = prod(view.shape[:-1]), view.shape[-1]
    rows = plan.reshape(view, shape)
    return rows if rows.strides[1] == 1 or shape[1] == 1 else plan.reshape(plan.dense(view), shape)

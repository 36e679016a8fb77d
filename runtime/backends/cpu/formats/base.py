"""What a weight format provides, and the arguments of the kernels that read packed weights.

Every layer here is a GEMM, C[M, N] = A[M, K] B. A row of A is an output pixel's window, and a
column of B is a filter. The kernels compute no offset into scratch memory and no size of a panel:
Python works each out once, and passes it in these structs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from enum import Enum, auto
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
from .paired import PairedWeights

T = TypeVar("T")


class Microkernel(Enum):
    """Each of these is in a file such as kernels/gemm_int8.cpp."""

    FLOAT32 = auto()
    BFLOAT16 = auto()
    INT16 = auto()
    BFLOAT16_WEIGHTS = auto()
    FLOAT16_WEIGHTS = auto()
    WEIGHT_ONLY = auto()
    INT8 = auto()
    INT4 = auto()


class PanelLayout(Struct):
    """This says which microkernel reads a matrix's panels, and what it finds in them."""

    microkernel: Microkernel
    panel_rows: int  # each has 32 bits for a column
    # If this is not 0, the microkernel reads converted copies of A's rows, with runs of this size.
    copy_run_bytes: int = 0
    # For int16, a copy is one run. This many are made at a time, with their scales at this offset.
    copy_rows: int = 0
    row_scales: int = 0
    # For weight-only and int4 weights, each block of k-steps is a row of scales and then rows of
    # weights. A word has its first int8 in its top bits, or its int4s as PackedInt4 has them.
    bits: int = 0
    block_size: int = 0
    # gemm_int4.cpp explains these two.
    has_offsets: bool = False
    has_bfloat16_scales: bool = False


class ConvArgs(Struct):
    """These describe an implicit GEMM. A plain one is an image that is one pixel wide."""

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
    layout: PanelLayout
    paired: Indirect[PairedWeights] | None = None  # If set, the paired inner product is used.
    epilogue: Epilogue
    band: int  # output rows to compute at once
    column_parts: int = 0  # tiles that share the same rows
    staged_width: int = 0  # if not 0, each band is first copied, with its padding, at this width
    # The staged rows of successive taps start this far apart. It is less than the dilation where
    # that would skip rows which the band does not read.
    staged_pitch: int = 0
    input_zero_point: Int32
    # If set, the input is this layer's output, computed a band at a time.
    depthwise: Indirect[DepthwiseArgs] | None = None
    # Scratch memory starts with a band of the input, if that is staged or computed. These are the
    # byte offsets of the depthwise layer's part of it, and of the GEMM's.
    depthwise_scratch: int = 0
    gemm_scratch: int = 0
    # An input that was quantized in this run has a RowQuantization for each row, or one for all.
    dynamic: bool = False
    row_quantization: View | None = None
    row_quantization_stride: int = 0


class DepthwiseStaging(Struct):
    """The int8 depthwise kernel lays out its scratch memory so; depthwise_int8.cpp says why."""

    taps: int  # the byte offset of a table with an int64 for each tap
    rows: int  # the byte offset of the staged rows
    row_bytes: int
    phase_width: int
    phase_bytes: int


class DepthwiseArgs(Struct):
    # If set, the input is this layer's output. The rows that a band reads are computed into the
    # first `window_bytes` of the scratch memory, and what follows is scratch memory for both.
    source: Indirect[ConvArgs] | None = None
    window_bytes: int = 0
    x: View | None = None
    y: View | None = None
    geometry: Geometry | None = None
    weights: Blob[Any]
    epilogue: Epilogue
    band: int = 0  # output rows to compute at once
    # The rest are for int8 only.
    staging: DepthwiseStaging | None = None
    input_zero_point: Int32 = 0
    weight_offsets: Blob[Any] | None = None  # for each quad of taps, minus the weights' zero point
    quads: int = 0
    tap_row_stride: int = 0  # from one row of the window to the next, among the quads' taps
    period: int = 0  # the vectors after which a row's channels line up again
    weight_stride: int = 0  # the bytes of weights for each of those vectors


class PackedMatrix(NamedTuple):
    """These are filters, packed as a GEMM's B. It has no bias or epilogue, so layers share it."""

    panels: Panels
    layout: PanelLayout
    output_channels: Array  # the layer's, for each column
    input_channels: int  # how many of them the filters read
    # K is this many runs of adjacent input elements.
    run_count: int
    run_length: int
    microkernel_rows: int
    streamed_bytes: int  # the size of the weights as the microkernel reads them
    passes: int = 1  # how often the weights go through the runs
    # Integer weights have, for each column, their sum less the zero points, and minus the zero
    # point.
    sums: Array | None = None
    offsets: Blob[np.int32] | None = None
    paired: PairedWeights | None = None

    @property
    def prepares_rows(self) -> bool:
        """Return whether the rows of A are summed or converted again for each block of panels."""
        return bool(self.offsets or (self.layout.copy_run_bytes and not self.layout.copy_rows))


class Format(ABC):
    """A format packs one layer's weights, and gives the layer's input as its kernels take it."""

    name: ClassVar[str]  # which ends the names of its kernels
    input_bytes: ClassVar[int]  # of an element
    macs_a_lane: ClassVar[int]  # about how many multiply-adds a lane does in a cycle
    input_zero_point = 0
    output_type: DType = FLOAT32
    can_pair = False  # by the paired inner product
    pairs_from: int | None = None  # The workload sets this to the fewest rows that should.

    def __init__(self, layer: FusedProduct, machine: Machine, store: WeightStore) -> None:
        self.layer, self.machine, self.store = layer, machine, store
        self.node = layer.product
        (self.x, self.weights), self.bias = self.node.operands[:2], self.node.input(2)
        self.dynamic: layers.Dynamic | None = getattr(self.node.layer, "dynamic", None)

    @staticmethod
    @abstractmethod
    def takes(node: Node) -> bool:
        """Return whether the kernels can compute the node, however slowly."""

    def filters(self) -> Filters:
        raise NotImplementedError

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        """Pack filters of [columns, height, width, channels]."""
        raise NotImplementedError

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        """Pack filters of [channels, height, width, 1]."""
        raise NotImplementedError

    def matrix(self) -> PackedMatrix:
        """Return a fully connected layer's weights, packed."""
        k = self.weights.static_size(-1)
        return self.shared("matrix", lambda: self.pack(self.filters().as_image((1, 1)), k))

    def shared(self, layout: Hashable, pack: Callable[[], T]) -> T:
        """Return what `pack` makes of the weights. It runs once for all who ask for that layout."""
        return self.store.derive(self.weights, (self.name, self.machine.isa, layout), pack)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        return self.float_epilogue(matrix.output_channels)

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
        """Pack a value for each column, from one for each output channel or one for all."""
        columns = for_channels(values, channels)
        return self.store.pack(packing.per_column(columns, len(channels), dtype))

    def panels(self, packed: packing.Packed) -> Panels:
        data = self.store.pack(packed.data)
        return Panels(data=data, columns=packed.columns, vectors=packed.vectors)

    def panel_rows(self, panels: Panels) -> int:
        row_bytes = 4 * packing.round_up(panels.columns, self.machine.lanes)
        return panels.data.array.nbytes // row_bytes

    def layout(self, panels: Panels, microkernel: Microkernel, **fields: Any) -> PanelLayout:
        return PanelLayout(microkernel=microkernel, panel_rows=self.panel_rows(panels), **fields)

    def read(self, plan: Planner) -> tuple[View, View | None]:
        """Return the input as the kernels take it, and its RowQuantization if it has any."""
        x = plan.real(self.x)
        return add_rounding(plan, x, self.dynamic, self.weights) if self.dynamic else x, None

    def gemm_scratch(self, matrix: PackedMatrix) -> int:
        """Return the bytes of scratch memory that the GEMM itself needs."""
        runs = matrix.microkernel_rows * matrix.run_count * matrix.passes
        return row_copy_bytes(runs, matrix.layout.copy_run_bytes, self.machine)

    def depthwise_staging(self, g: Geometry, band: int) -> tuple[DepthwiseStaging | None, int]:
        """Return the layout of the depthwise kernel's scratch memory, and its bytes."""
        return None, 0

    def overreads(self, matrix: PackedMatrix) -> bool:
        """Return whether the microkernel reads past the end of a run."""
        return False


def row_copy_bytes(runs: int, run_bytes: int, machine: Machine) -> int:
    """Return the room for converted runs. The last one's final vector may reach past its end."""
    return runs * run_bytes + 4 * machine.lanes if run_bytes else 0


def for_channels(values: ArrayLike, channels: Array) -> Array:
    flat = np.ravel(values)
    return np.broadcast_to(flat, len(channels)) if flat.size == 1 else flat[channels]


def as_rows(plan: Planner, view: View) -> View:
    """Return the view as a matrix whose rows are contiguous."""
    shape = prod(view.shape[:-1]), view.shape[-1]
    rows = plan.reshape(view, shape)
    return rows if rows.strides[1] == 1 or shape[1] == 1 else plan.reshape(plan.dense(view), shape)

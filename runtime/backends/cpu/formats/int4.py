"""The format for int4 weights by an input that each run quantizes to int8 (W4A8).

It serves the fully connected layers of language models. The weights stay at 4 bits in memory, and
the int8 dot product does the arithmetic. kernels/gemm_int4.cpp describes the panels.
"""

import numpy as np

from ....network import Array, Node, layers
from ....network.file_weights import fact_about
from ....network.packed import PackedInt4
from ...views import View
from ..arguments.structs import Epilogue
from ..planning.planner import Planner
from . import packing
from .base import Format, Microkernel, PackedMatrix
from .dynamic import add_block_quantize
from .filters import block_size_of, by_block
from .packing import INT4_ZERO_POINT

# A block's quantized inputs are summed in float32, which must hold the sum exactly.
_LARGEST_BLOCK = 2**24 // 128


class Int4(Format):
    """Each run quantizes the float input by row or by block, and the output is float."""

    name, input_bytes, macs_a_lane = "int4", 1, 4

    @staticmethod
    def takes(node: Node) -> bool:
        (x, weights, *_), modes = node.operands, (layers.Dynamic.PER_BLOCK, layers.Dynamic.PER_ROW)
        value, quantization = weights.value, weights.quantization
        if getattr(node.layer, "dynamic", None) not in modes or x.quantization:
            return False
        if value is None or quantization is None or value.dtype.itemsize > 1:
            return False
        block_size, axes = block_size_of(weights), (1,) if quantization.block else (None, 0)
        if quantization.axis not in axes or block_size > _LARGEST_BLOCK:
            return False
        has_whole_words = block_size % 8 == 0 or block_size == value.shape[1]
        return has_whole_words and fact_about(value, _fits_int4)

    def matrix(self) -> PackedMatrix:
        return self.shared(("matrix", self.dynamic), self._pack)

    def _pack(self) -> PackedMatrix:
        assert self.weights.value is not None
        stored, machine = PackedInt4.of(self.weights.value), self.machine
        assert stored is not None
        (columns, k), (scales, zero_points) = stored.shape, by_block(self.weights, stored.shift)
        offsets = None
        if (zero_points != INT4_ZERO_POINT).any():
            offsets = ((INT4_ZERO_POINT - zero_points) * scales).astype(np.float32)
        sums = self._column_sums(stored) if self.dynamic is layers.Dynamic.PER_ROW else None
        vectors = min(machine.nibble_vectors, -(-columns // machine.lanes))
        block_size, pairs = (
            packing.round_up(block_size_of(self.weights), 8),
            _bfloat16_pairs(scales),
        )
        # A row of paired scales serves two blocks.
        scales, k_steps = (scales, block_size) if pairs is None else (pairs, 2 * block_size)
        packed = packing.pack_int4(stored, scales, offsets, k_steps, machine.lanes, vectors)
        panels = self.panels(packed)
        layout = self.layout(
            panels,
            Microkernel.INT4,
            block_size=block_size,
            has_offsets=offsets is not None,
            has_bfloat16_scales=pairs is not None,
        )
        return PackedMatrix(
            panels,
            layout,
            output_channels=np.arange(columns),
            input_channels=packing.round_up(k, 8),
            run_count=1,
            run_length=packing.round_up(k, 8),
            microkernel_rows=machine.nibble_rows,
            streamed_bytes=packed.data.nbytes,
            sums=sums,
        )

    def _column_sums(self, stored: PackedInt4) -> Array:
        """Return the sum of each column's dequantized weights."""
        (scales, zero_points), k = by_block(self.weights), stored.shape[1]
        starts = np.arange(0, k, block_size_of(self.weights))
        by_blocks = np.add.reduceat(stored.array(), starts, 1, np.int32)
        centred = by_blocks - zero_points * np.diff([*starts, k])
        return np.asarray((centred * scales.astype(float)).sum(1))

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        """Pass the columns' sums as `scales`, to correct for the zero point of a row."""
        epilogue = self.float_epilogue(matrix.output_channels)
        if matrix.sums is not None:
            epilogue.scales = self.by_column(matrix.sums, matrix.output_channels)
        return epilogue

    def read(self, plan: Planner) -> tuple[View, None]:
        x, by_row = plan.real(self.x), self.dynamic is layers.Dynamic.PER_ROW
        return add_block_quantize(plan, x, block_size_of(self.weights), by_row), None


def _fits_int4(stored: Array) -> bool:
    return PackedInt4.of(stored) is not None


def _bfloat16_pairs(scales: Array) -> Array | None:
    """Return the scales two to a word, if that loses nothing, as after training in bfloat16."""
    bits = scales.view(np.uint32)
    if scales.shape[1] == 1 or (bits & 0xFFFF).any():
        return None
    pairs = bits[:, ::2] >> 16
    pairs[:, : bits.shape[1] // 2] |= bits[:, 1::2]
    return np.asarray(pairs)

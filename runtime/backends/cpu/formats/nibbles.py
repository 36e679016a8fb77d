"""Products of an input that each run quantizes, by weights that stay at 4 bits."""

import numpy as np

from ....network import Array, Node, layers
from ....network.file_weights import fact_about
from ....network.packed import PackedInt4
from ...views import View
from ..arguments.structs import Epilogue
from ..planning.planner import Planner
from . import packing
from .base import Coding, Format, PackedMatrix
from .dynamic import add_blocks
from .filters import by_block, packed_codes, span_of

# A block's codes are summed as floats.
_DEEPEST_BLOCK = 2**24 // 128


class Nibbles(Format):
    matrix_kernel, input_bytes, macs_a_lane = "conv_nibbles", 1, 4

    @staticmethod
    def takes(node: Node) -> bool:
        (x, weights, *_), modes = node.operands, (layers.Dynamic.PER_BLOCK, layers.Dynamic.PER_ROW)
        value, quantization = weights.value, weights.quantization
        if getattr(node.layer, "dynamic", None) not in modes or x.quantization:
            return False
        if value is None or quantization is None or value.itemsize > 1:
            return False
        span, along = span_of(weights), (1,) if quantization.block else (None, 0)
        if quantization.axis not in along or span > _DEEPEST_BLOCK:
            return False
        return (span % 8 == 0 or span == value.shape[1]) and fact_about(value, _fits_nibbles)

    def matrix(self) -> PackedMatrix:
        return self.shared(("matrix", self.dynamic), self._pack)

    def _pack(self) -> PackedMatrix:
        codes, span, machine = packed_codes(self.weights), span_of(self.weights), self.machine
        (columns, length), (scales, zeros) = codes.shape, by_block(self.weights, codes.shift)
        offsets = ((8 - zeros) * scales).astype(np.float32) if (zeros != 8).any() else None
        sums = None
        if self.dynamic is layers.Dynamic.PER_ROW:
            starts = np.arange(0, length, span)
            sums = np.add.reduceat(codes[:], starts, 1, np.int32)
            sums = (
                (sums - (zeros - codes.shift) * np.diff([*starts, length])) * scales.astype(float)
            ).sum(1)
        vectors = min(machine.nibble_vectors, -(-columns // machine.lanes))
        pairs = _in_pairs(scales)
        coding = Coding(
            bits=4, span=packing.round_up(span, 8), has_offsets=offsets is not None,
            has_short_scales=pairs is not None,
        )  # fmt: skip
        scales, span = (scales, span) if pairs is None else (pairs, 2 * coding.span)
        packed = packing.pack_nibbles(codes, scales, offsets, span, machine.lanes, vectors)
        depth = packing.round_up(length, 8)
        return PackedMatrix(
            self.panels(packed), np.arange(columns), depth, 1, depth, machine.nibble_rows,
            packed.data.nbytes, coding=coding, sums=sums,
        )  # fmt: skip

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        """Its `scales` are the sums of each column's real weights, for a row's zero point."""
        epilogue = self.float_epilogue(matrix.channels)
        if matrix.sums is not None:
            epilogue.scales = self.by_column(matrix.sums, matrix.channels)
        return epilogue

    def read(self, plan: Planner) -> tuple[View, None]:
        by_row = self.dynamic is layers.Dynamic.PER_ROW
        return add_blocks(plan, plan.real(self.x), span_of(self.weights), by_row), None


def _fits_nibbles(codes: Array) -> bool:
    return PackedInt4.of(codes) is not None


def _in_pairs(scales: Array) -> Array | None:
    """Two to a word, if that loses nothing, as for a model that was trained in bfloat16."""
    bits = scales.view(np.uint32)
    if scales.shape[1] == 1 or (bits & 0xFFFF).any():
        return None
    pairs = bits[:, ::2] >> 16
    pairs[:, : bits.shape[1] // 2] |= bits[:, 1::2]
    return np.asarray(pairs)

"""Products that are computed in float32. They also serve what the byte kernels do not take."""

from math import prod

import numpy as np

from ....network import Array, Node, layers
from ....network.file_weights import fact_about
from ....network.packed import PackedInt4
from ..executor import Machine
from . import packing
from .base import Coding, DepthwiseArgs, Format, PackedMatrix
from .filters import Filters, by_block, span_of

# Fewer weights stay in the cache as floats, and those are quicker to multiply than codes.
_FEWEST_CODED = 2**17
_CODES_A_WORD = 8


class Floats(Format):
    matrix_kernel, depthwise_kernel = "conv_floats", "depthwise_floats"
    input_bytes, macs_a_lane = 4, 2

    @staticmethod
    def takes(node: Node) -> bool:
        return True

    def filters(self) -> Filters:
        return Filters.of(np.asarray(self.weights.real_value(), np.float32))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        packed = packing.pack_floats(filters.matrix, self.machine)
        runs = filters.weights[0].size // run_length, run_length
        rows, depth = self.machine.float_rows[packed.vectors], filters.weights.shape[-1]
        return PackedMatrix(
            self.panels(packed), filters.channels, depth, *runs, rows, packed.data.nbytes
        )

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        weights = self.store.pack(packing.pack_depthwise_floats(filters.matrix, self.machine))
        return DepthwiseArgs(weights=weights, epilogue=self.float_epilogue(filters.channels))


class ShortFloats(Floats):
    """Weights that bfloat16 holds exactly, as those of a model that was trained in it."""

    @staticmethod
    def takes(node: Node) -> bool:
        weights = node.operands[1]
        value = weights.value
        if value is None or not weights.is_float32 or weights.quantization:
            return False
        if value.size < _FEWEST_CODED or value.shape[-1] % 2 or not _is_one_product_an_item(node):
            return False
        return fact_about(value, _fits_bfloats)

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        packed = packing.pack_short_floats(filters.matrix, self.machine)
        return PackedMatrix(
            self.panels(packed), filters.channels, run_length, 1, run_length,
            self.machine.float_rows[packed.vectors], packed.data.nbytes,
            coding=Coding(bits=16, span=run_length),
        )  # fmt: skip

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        return _panel_bytes(matrix, self.machine)


class Bfloats(Floats):
    """With that precision: the inputs and the weights are rounded to bfloat16."""

    matrix_kernel, macs_a_lane = "conv_bfloats", 4

    @staticmethod
    def takes(node: Node) -> bool:
        """Rounding the input of a narrow or short product costs more than it saves."""
        columns, *terms = node.operands[1].static_shape
        is_plain = getattr(node.layer, "groups", 1) == 1 and not node.output.quantization
        return is_plain and columns > 16 and prod(terms) >= 16

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        runs = filters.matrix.reshape(len(filters.weights), -1, run_length)
        words = packing.bfloat_words(runs, self.machine).reshape(len(runs), -1)
        packed = packing.pack_floats(words, self.machine)
        return PackedMatrix(
            self.panels(packed), filters.channels, filters.weights.shape[-1], *runs.shape[1:],
            self.machine.float_rows[packed.vectors], packed.data.nbytes,
            coding=Coding(bits=16, span=run_length, rounds_inputs=True),
        )  # fmt: skip

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        return 2 * matrix.tile_rows * matrix.run_count * (matrix.run_length + 3) + 64

    def prepares_rows(self, matrix: PackedMatrix) -> bool:
        return True


class CodedFloats(Floats):
    """Quantized weights stay signed codes of 4 or 8 bits, less their zero points."""

    @staticmethod
    def takes(node: Node) -> bool:
        value, quantization = node.operands[1].value, node.operands[1].quantization
        if value is None or quantization is None or value.size < _FEWEST_CODED:
            return False
        along = (value.ndim - 1,) if quantization.block else (None, 0)
        if quantization.axis not in along or value.itemsize > 1:
            return False
        whole_words = (
            span_of(node.operands[1]) % _CODES_A_WORD == value.shape[-1] % _CODES_A_WORD == 0
        )
        if not whole_words or not _is_one_product_an_item(node):
            return False
        zero_points = quantization.zero_point
        low, high = (-8, 15) if isinstance(value, PackedInt4) else fact_about(value, _range_of)
        return low - int(zero_points.max()) >= -128 and high - int(zero_points.min()) <= 127

    def matrix(self) -> PackedMatrix:
        codes: object = self.weights.value
        if isinstance(codes, PackedInt4) and (by_block(self.weights, codes.shift)[1] == 8).all():
            return self.shared("matrix", lambda: self._pack_nibbles(codes))
        return super().matrix()

    def filters(self) -> Filters:
        value, quantization, span = (
            self.weights.value,
            self.weights.quantization,
            span_of(self.weights),
        )
        assert value is not None and quantization
        columns, depth = len(value), value.shape[-1]
        zero_points = quantization.zero_point.reshape(-1, -(-depth // span))
        codes = value.reshape(columns, depth).astype(np.int8)
        codes -= np.repeat(zero_points.astype(np.int8), span, 1)[:, :depth]  # both wrap alike
        return Filters.of(codes.reshape(value.shape))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        codes, span = filters.matrix, span_of(self.weights)
        if codes.min() >= -8 and codes.max() < 8 and (nibbles := PackedInt4.of(codes + 8)):
            return self._pack_nibbles(nibbles)
        packed = packing.pack_codes(codes, by_block(self.weights)[0], span, self.machine)
        return self._coded(packed, 8)

    def _pack_nibbles(self, codes: PackedInt4) -> PackedMatrix:
        """They count from a zero point of 8."""
        scales, machine = by_block(self.weights)[0], self.machine
        vectors = packing.panel_vectors(len(codes), machine.lanes, machine.float_rows)
        span = span_of(self.weights)
        return self._coded(
            packing.pack_nibbles(codes, scales, None, span, machine.lanes, vectors), 4
        )

    def _coded(self, packed: packing.Packed, bits: int) -> PackedMatrix:
        depth, rows = self.weights.static_size(-1), self.machine.float_rows[packed.vectors]
        return PackedMatrix(
            self.panels(packed), np.arange(packed.columns), depth, 1, depth, rows,
            4 * depth * packed.columns, coding=Coding(bits=bits, span=span_of(self.weights)),
        )  # fmt: skip

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        return _panel_bytes(matrix, self.machine)


def _fits_bfloats(weights: Array) -> bool:
    bits = weights.view(np.uint32)
    return not any(np.bitwise_or.reduce(part, None) & 0xFFFF for part in (bits[:1], bits))


def _range_of(codes: Array) -> tuple[int, int]:
    return int(codes.min()), int(codes.max())


def _panel_bytes(matrix: PackedMatrix, machine: Machine) -> int:
    """Of one that is decoded to float32."""
    return 4 * matrix.run_length * matrix.panels.vectors * machine.lanes


def _is_one_product_an_item(node: Node) -> bool:
    """A fully connected layer, or a convolution that amounts to one."""
    if isinstance(node.layer, layers.Conv) and node.layer.groups == 1 and node.output.info.shape:
        return {*node.output.shape[1:-1], *node.operands[1].shape[1:-1]} == {1}
    return isinstance(node.layer, layers.FullyConnected)

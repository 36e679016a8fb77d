"""The formats whose accumulators are float32.

They take any layer that the integer formats do not, by dequantizing it first. Three of them keep
the weights of a large fully connected layer small, since with few rows such a GEMM only waits for
memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....network import Array, Node, layers
from ....network.file_weights import fact_about
from ....network.packed import PackedInt4
from . import packing
from .base import DepthwiseArgs, Format, Microkernel, PackedMatrix
from .filters import Filters, block_size_of, by_block
from .packing import INT4_ZERO_POINT
from .paired import paired_weights

_INT4S_A_WORD = 8
_LARGEST_FLOAT16 = 65504


class FloatFormat(Format):
    """A format of this kind reads float32 inputs, and writes float32 outputs."""

    input_bytes, macs_a_lane = 4, 2

    def filters(self) -> Filters:
        return Filters.of(np.asarray(self.weights.real_value(), np.float32))

    def _matrix(
        self,
        packed: packing.Packed,
        filters: Filters,
        run_length: int,
        microkernel: Microkernel,
        **layout: Any,
    ) -> PackedMatrix:
        panels = self.panels(packed)
        matrix = PackedMatrix(
            panels,
            self.layout(panels, microkernel, **layout),
            output_channels=filters.channels,
            input_channels=filters.weights.shape[-1],
            run_count=filters.weights[0].size // run_length,
            run_length=run_length,
            microkernel_rows=self.machine.float_rows[packed.vectors],
            streamed_bytes=packed.data.nbytes,
        )
        if self.pairs_from is None:
            return matrix
        paired = paired_weights(filters.matrix, self.gemm_scratch(matrix), self.store)
        return matrix._replace(paired=paired)


class Float32(FloatFormat):
    """The weights are float32, dequantized at load if need be."""

    name, can_pair = "float32", True

    @staticmethod
    def takes(node: Node) -> bool:
        return True

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        packed = packing.pack_floats(filters.matrix, self.machine)
        return self._matrix(packed, filters, run_length, Microkernel.FLOAT32)

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        weights = self.store.pack(packing.pack_depthwise_floats(filters.matrix, self.machine))
        return DepthwiseArgs(weights=weights, epilogue=self.float_epilogue(filters.channels))


class Bfloat16(FloatFormat):
    """The weights are rounded to bfloat16 at load, and the inputs as they are multiplied."""

    name, macs_a_lane = "bfloat16", 4

    @staticmethod
    def takes(node: Node) -> bool:
        return getattr(node.layer, "groups", 1) == 1 and not node.output.quantization

    def copy_run_bytes(self, run_length: int) -> int:
        """Return the size of a run of inputs once it is rounded, and padded as the weights are."""
        return 2 * packing.round_up(run_length, self.machine.bfloat_terms)

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        runs = filters.matrix.reshape(len(filters.weights), -1, run_length)
        words = packing.bfloat16_words(runs, self.machine).reshape(len(runs), -1)
        packed, size = packing.pack_floats(words, self.machine), self.copy_run_bytes(run_length)
        return self._matrix(packed, filters, run_length, Microkernel.BFLOAT16, copy_run_bytes=size)


class _CompactWeights(FloatFormat):
    """The weights are stored in fewer bits, and a run unpacks them to float32."""

    def gemm_scratch(self, matrix: PackedMatrix) -> int:
        """Return the size of one unpacked panel."""
        return 4 * matrix.run_length * matrix.panels.vectors * self.machine.lanes


class Bfloat16Weights(_CompactWeights):
    """The weights are float32 that bfloat16 holds exactly, as in a model that was trained in it."""

    name, can_pair = "bfloat16_weights", True

    @staticmethod
    def takes(node: Node) -> bool:
        return _takes_16_bit_weights(node, _fits_bfloat16)

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        packed = packing.pack_bfloat16_weights(filters.matrix, self.machine)
        return self._matrix(packed, filters, run_length, Microkernel.BFLOAT16_WEIGHTS)


class Float16Weights(_CompactWeights):
    """The weights are float32 that float16 holds exactly, as Whisper's are."""

    name, can_pair = "float16_weights", True

    @staticmethod
    def takes(node: Node) -> bool:
        return _takes_16_bit_weights(node, _fits_float16)

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        narrowed = filters.matrix.astype(np.float16).view(np.uint16)
        packed = packing.pack_floats(narrowed, self.machine)
        return self._matrix(packed, filters, run_length, Microkernel.FLOAT16_WEIGHTS)


class WeightOnly(_CompactWeights):
    """Quantized weights stay int4 or int8, less their zero points, while the input is float."""

    name = "weight_only"

    @staticmethod
    def takes(node: Node) -> bool:
        weights = node.operands[1]
        value, quantization = weights.value, weights.quantization
        if value is None or quantization is None:
            return False
        axes = (len(value.shape) - 1,) if quantization.block else (None, 0)
        if quantization.axis not in axes or value.dtype.itemsize > 1:
            return False
        splits_a_word = block_size_of(weights) % _INT4S_A_WORD or value.shape[-1] % _INT4S_A_WORD
        if splits_a_word or not _is_fully_connected(node):
            return False
        zero_points = quantization.zero_point
        low, high = (-8, 15) if isinstance(value, PackedInt4) else fact_about(value, _range_of)
        return low - int(zero_points.max()) >= -128 and high - int(zero_points.min()) <= 127

    def matrix(self) -> PackedMatrix:
        stored: object = self.weights.value
        if isinstance(stored, PackedInt4):
            zero_points = by_block(self.weights, stored.shift)[1]
            if (zero_points == INT4_ZERO_POINT).all():  # so it need not be unpacked on the way
                return self.shared("matrix", lambda: self._pack_int4(stored))
        return super().matrix()

    def filters(self) -> Filters:
        value, quantization = self.weights.value, self.weights.quantization
        assert value is not None and quantization
        columns, k, block_size = value.shape[0], value.shape[-1], block_size_of(self.weights)
        zero_points = quantization.zero_point.reshape(-1, -(-k // block_size))
        centred = self.weights.array.reshape(columns, k).astype(np.int8)
        centred -= np.repeat(zero_points.astype(np.int8), block_size, 1)[:, :k]  # both wrap alike
        return Filters.of(centred.reshape(value.shape))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        centred, block_size = filters.matrix, block_size_of(self.weights)
        fits_int4 = centred.min() >= -8 and centred.max() < 8
        if fits_int4 and (stored := PackedInt4.of(centred + INT4_ZERO_POINT)):
            return self._pack_int4(stored)
        scales = by_block(self.weights)[0]
        packed = packing.pack_weight_only_int8(centred, scales, block_size, self.machine)
        return self._quantized_matrix(packed, 8)

    def _pack_int4(self, stored: PackedInt4) -> PackedMatrix:
        """Pack weights whose zero point is INT4_ZERO_POINT."""
        scales, lanes = by_block(self.weights)[0], self.machine.lanes
        vectors = packing.panel_vectors(stored.shape[0], lanes, self.machine.float_rows)
        block_size = block_size_of(self.weights)
        packed = packing.pack_int4(stored, scales, None, block_size, lanes, vectors)
        return self._quantized_matrix(packed, 4)

    def _quantized_matrix(self, packed: packing.Packed, bits: int) -> PackedMatrix:
        k, block_size = self.weights.static_size(-1), block_size_of(self.weights)
        panels = self.panels(packed)
        return PackedMatrix(
            panels,
            self.layout(panels, Microkernel.WEIGHT_ONLY, bits=bits, block_size=block_size),
            output_channels=np.arange(packed.columns),
            input_channels=k,
            run_count=1,
            run_length=k,
            microkernel_rows=self.machine.float_rows[packed.vectors],
            streamed_bytes=4 * k * packed.columns,
        )


def _takes_16_bit_weights(node: Node, fits: Callable[[Array], bool]) -> bool:
    weights = node.operands[1]
    value = weights.value
    if value is None or not weights.is_float32 or value.shape[-1] % 2:
        return False
    return _is_fully_connected(node) and fact_about(value, fits)


def _fits_float16(weights: Array) -> bool:
    """Test a few filters at a time, which settles it at once for most models.

    A finite float16 has 11 significant bits, and is a multiple of 2^-24.
    """
    step = max(2**16 // weights[0].size, 1)
    for start in range(0, len(weights), step):
        part = weights[start : start + step]
        if np.bitwise_or.reduce(part.view(np.uint32), None) & 0x1FFF:
            return False
        if not np.abs(part).max() <= _LARGEST_FLOAT16:
            return False
        if not np.array_equal(units := part * 2**24, np.rint(units)):
            return False
    return True


def _fits_bfloat16(weights: Array) -> bool:
    """Look at the first filter alone first, which settles it for most models."""
    bits = weights.view(np.uint32)
    return not any(np.bitwise_or.reduce(part, None) & 0xFFFF for part in (bits[:1], bits))


def _range_of(stored: Array) -> tuple[int, int]:
    return int(stored.min()), int(stored.max())


def _is_fully_connected(node: Node) -> bool:
    """Return whether it is a fully connected layer, or a convolution that amounts to one."""
    if isinstance(node.layer, layers.Conv) and node.layer.groups == 1 and node.output.info.shape:
        return {*node.output.shape[1:-1], *node.operands[1].shape[1:-1]} == {1}
    return isinstance(node.layer, layers.FullyConnected)

"""Products that are computed in float32. They also serve what the byte kernels do not take."""

import numpy as np

from ....network import Node, layers
from . import packing
from .base import Coding, DepthwiseArgs, Format, PackedMatrix
from .filters import Filters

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
        return self._matrix(filters, run_length, packed, packed.data.nbytes)

    def _matrix(
        self, filters: Filters, run_length: int, packed: packing.Packed, streamed_bytes: int
    ) -> PackedMatrix:
        runs = filters.weights[0].size // run_length, run_length
        rows, depth = self.machine.float_rows[packed.vectors], filters.weights.shape[-1]
        return PackedMatrix(
            self.panels(packed), filters.channels, depth, *runs, rows, streamed_bytes
        )

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        weights = self.store.pack(packing.pack_depthwise_floats(filters.matrix, self.machine))
        return DepthwiseArgs(weights=weights, epilogue=self.float_epilogue(filters.channels))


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
        whole_words = _span(node) % _CODES_A_WORD == value.shape[-1] % _CODES_A_WORD == 0
        if not whole_words or not _is_one_product_an_item(node):
            return False
        zero_points = quantization.zero_point
        lowest = int(value.min()) - int(zero_points.max())
        highest = int(value.max()) - int(zero_points.min())
        return lowest >= -128 and highest <= 127

    def filters(self) -> Filters:
        value, quantization, span = self.weights.value, self.weights.quantization, _span(self.node)
        assert value is not None and quantization
        columns, depth = len(value), value.shape[-1]
        zero_points = quantization.zero_point.reshape(-1, -(-depth // span))
        codes = value.reshape(columns, depth).astype(np.int8)
        codes -= np.repeat(zero_points.astype(np.int8), span, 1)[:, :depth]  # both wrap alike
        return Filters.of(codes.reshape(value.shape))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        assert self.weights.quantization
        codes, span = filters.matrix, _span(self.node)
        spans = -(-codes.shape[1] // span)
        scales = self.weights.quantization.scale.reshape(-1, spans)
        scales = np.broadcast_to(scales, (len(codes), spans))
        packed, bits = packing.pack_codes(codes, scales.copy(), span, self.machine)
        matrix = self._matrix(filters, run_length, packed, 4 * codes.size)
        return matrix._replace(coding=Coding(bits=bits, span=span))

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        return 4 * matrix.run_length * matrix.panels.vectors * self.machine.lanes


def _span(node: Node) -> int:
    """How many of a row's weights share a scale."""
    weights = node.operands[1]
    assert weights.value is not None and weights.quantization
    depth: int = weights.value.shape[-1]
    return min(weights.quantization.block or depth, depth)


def _is_one_product_an_item(node: Node) -> bool:
    """A fully connected layer, or a convolution that amounts to one."""
    if isinstance(node.layer, layers.Conv) and node.layer.groups == 1 and node.output.info.shape:
        return {*node.output.shape[1:-1], *node.operands[1].shape[1:-1]} == {1}
    return isinstance(node.layer, layers.FullyConnected)

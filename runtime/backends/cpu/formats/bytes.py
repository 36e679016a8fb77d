"""Products that sum bytes times signed bytes, exactly."""

from math import prod

import numpy as np

from ....memory.store import WeightStore
from ....network import INT32, Array, Node, Tensor, layers
from ....network.layers.fused import FusedProduct
from ...element_types import is_bytes
from ...reference.integer import IntegerProduct
from ...views import View
from ..arguments.storage import storage_zero_point
from ..arguments.structs import ByteSum, Epilogue, ExcessProducts, Geometry, Panels, QuantizedRange
from ..executor import Machine
from ..planning.planner import Planner
from . import packing, saturation
from .base import DepthwiseArgs, Format, PackedMatrix, for_channels
from .dynamic import add_codes
from .filters import Filters, is_depthwise

# A longer sum of byte products could overflow 32 bits.
_DEEPEST_SUM = 2**31 // (255 * 255) - 1


def _has_byte_weights(node: Node) -> bool:
    quantization, value = node.operands[1].quantization, node.operands[1].value
    if quantization is None or value is None or value.dtype not in (np.int8, np.uint8):
        return False
    by_channel = not quantization.block and quantization.axis in (None, 0)
    return by_channel and prod(value.shape[1:]) <= _DEEPEST_SUM


def signed_zero_points(weights: Tensor) -> Array:
    """One, or one for each channel, once uint8 weights are shifted to int8."""
    assert weights.quantization
    return weights.quantization.zero_point.ravel() - 128 * (weights.dtype == np.uint8)


class _ByteWeights(Format):
    input_bytes, macs_a_lane = 1, 6

    def filters(self) -> Filters:
        codes = np.asarray(self.weights.value)
        signed = (codes ^ 128).view(np.int8) if codes.dtype == np.uint8 else codes
        return Filters.of(signed, np.broadcast_to(signed_zero_points(self.weights), len(codes)))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        machine, sums, passes = self.machine, filters.sums(), 1
        if packing.folds_zero_points(machine) and filters.zero_points.any():
            filters = filters.centred()
        columns, offsets = len(sums), -filters.zero_points
        runs = filters.weights.reshape(columns, -1, run_length)
        count = runs.shape[1]
        # A short product pays for the weights' zero point best as a second set of weights.
        if 0 < abs(offsets).max() < 128 and run_length * columns < 32 * machine.lanes:
            second = np.broadcast_to(offsets.astype(np.int8)[:, None, None], runs.shape)
            runs, offsets, passes = np.hstack([runs, second]), offsets * 0, 2
        panels = self._safe_panels(runs) or self.panels(packing.pack_bytes(runs, machine))
        return PackedMatrix(
            panels, filters.channels, filters.weights.shape[-1], count, run_length,
            machine.byte_rows[panels.vectors], panels.data.array.nbytes, passes, None, sums,
            self.by_column(offsets, np.arange(columns), np.int32) if offsets.any() else None,
        )  # fmt: skip

    def _safe_panels(self, runs: Array) -> Panels | None:
        """As quads, on a set whose byte multiply-add takes only small weights."""
        machine, store = self.machine, self.store
        if not machine.has_safe_quads:
            return None
        quads = packing.as_quads(runs)
        split = saturation.split(quads.reshape(len(runs), -1, 4), machine.lanes)
        if split is None:
            return None
        starts = np.searchsorted(split.vectors, np.arange(-(-len(runs) // machine.lanes) + 1))
        run, quad = np.divmod(split.quads, quads.shape[2])
        extra = ExcessProducts(
            starts=store.pack(starts.astype(np.int32)),
            places=store.pack(np.stack([run, 4 * quad], 1, dtype=np.int32)),
            weights=store.pack(packing.aligned(split.excess.view(np.int32))),
        )
        packed = packing.pack_words(split.kept.view(np.int32), machine)
        return self.panels(packed).replace(extra=extra)

    def _widens(self, matrix: PackedMatrix) -> bool:
        return self.machine.wide_weights and matrix.panels.extra is None

    def matrix_scratch(self, matrix: PackedMatrix) -> int:
        widened = matrix.run_count * matrix.passes * (matrix.run_length + 3)
        return 2 * matrix.tile_rows * widened if self._widens(matrix) else 0

    def prepares_rows(self, matrix: PackedMatrix) -> bool:
        return bool(matrix.offsets) or self._widens(matrix)

    def overreads(self, matrix: PackedMatrix) -> bool:
        machine = self.machine
        unit = 2 * machine.lanes if self._widens(matrix) else max(machine.byte_terms, 4)
        return matrix.run_length % unit != 0


class Bytes(_ByteWeights):
    """From bytes to bytes."""

    matrix_kernel, depthwise_kernel = "conv_bytes", "depthwise_bytes"

    def __init__(self, layer: FusedProduct, machine: Machine, store: WeightStore) -> None:
        super().__init__(layer, machine, store)
        self.input_zero_point = storage_zero_point(self.x)
        self.output_type = layer.body.outputs[0].dtype

    @staticmethod
    def takes(node: Node) -> bool:
        on_bytes = _has_byte_weights(node) and is_bytes(node.operands[0]) and is_bytes(node.output)
        if on_bytes and is_depthwise(node):  # its kernel takes one zero point, which it negates
            zero_points = signed_zero_points(node.operands[1])
            on_bytes = not np.ptp(zero_points) and zero_points[0] != -128
        return on_bytes and IntegerProduct.of(node) is not None

    def _by_channel(self, channels: Array, sums: Array | None) -> tuple[Array, Array, Array]:
        """What the sums start from, their scales, and what is added after those.

        They start from the bias, less what the input's zero point adds to them. Beside a dead
        channel's tiny scale, a bias fills all 32 bits, so that one is added after the scale.
        """
        product, bias = IntegerProduct.of(self.node), self.bias
        assert product is not None and sums is not None
        starts = for_channels(product.bias_sums(bias, bias.value if bias else None), channels)
        scales = for_channels(product.multiplier, channels).astype(np.float32)
        is_large, late = product.could_overflow(starts), np.zeros_like(scales)
        with np.errstate(over="ignore"):  # the codes saturate
            late[is_large] = starts[is_large] * scales[is_large]
        starts = starts * ~is_large - (self.input_zero_point - self.machine.byte_shift) * sums
        return starts.astype(np.int32), scales, late

    def _encoding(self) -> Epilogue:
        output, add, residual = self.node.output, self.layer.addition, self.layer.residual
        total = None
        if add and residual:
            total = ByteSum.of(output, residual, add.output, add.layer.clamp)
        return Epilogue(quantized=QuantizedRange.of(output, self.layer.bounds), sum=total)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        epilogue = self.epilogue_of_sums(matrix.channels, matrix.sums)
        return epilogue.replace(weight_offsets=matrix.offsets)

    def epilogue_of_sums(self, channels: Array, sums: Array | None) -> Epilogue:
        """For filters whose weights, less their zero points, add up to `sums`."""
        starts, scales, late = self._by_channel(channels, sums)
        columns = np.arange(len(starts))
        return self._encoding().replace(
            integer_bias=self.by_column(starts, columns, np.int32),
            bias=self.by_column(late, columns),
            scales=self.by_column(scales, columns),
        )

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        machine, store = self.machine, self.store
        filters = filters.centred() if packing.folds_zero_points(machine) else filters
        weights, offset = filters.weights[..., 0], -filters.zero_points[0]
        header = self._by_channel(filters.channels, filters.sums())
        data, period = packing.pack_depthwise_bytes(weights, header, machine)
        offsets = packing.pack_depthwise_offsets(offset, weights.shape[1:], machine)
        return DepthwiseArgs(
            weights=store.pack(data),
            epilogue=self._encoding(),
            input_zero_point=self.input_zero_point,
            weight_offsets=store.pack(offsets) if offset else None,
            period=period,
        )

    def depthwise_scratch(self, geometry: Geometry, band: int) -> int:
        g = geometry
        width = g.out_width * g.stride_x + (g.kernel_width - 1) * g.dilation_x
        taps = g.kernel_height * g.kernel_width
        return g.input_rows(band) * (width * g.channels + 128) + 8 * taps + 256

    def read(self, plan: Planner) -> tuple[View, None]:
        return plan.view(self.x), None


class DynamicBytes(_ByteWeights):
    """From floats, which each run quantizes, to floats."""

    matrix_kernel = "conv_dynamic"

    @staticmethod
    def takes(node: Node) -> bool:
        dynamic = getattr(node.layer, "dynamic", None) not in (None, layers.Dynamic.PER_BLOCK)
        takes_floats = not node.operands[0].quantization and not is_depthwise(node)
        return dynamic and takes_floats and _has_byte_weights(node)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        assert matrix.sums is not None and self.weights.quantization
        return self.float_epilogue(matrix.channels).replace(
            integer_bias=self.by_column(-matrix.sums, np.arange(len(matrix.sums)), np.int32),
            scales=self.by_column(self.weights.quantization.scale, matrix.channels),
            weight_offsets=matrix.offsets,
        )

    def read(self, plan: Planner) -> tuple[View, View]:
        return add_codes(plan, plan.real(self.x), self.dynamic is layers.Dynamic.PER_ROW)


class WholeBytes(DynamicBytes):
    """From bytes, whose zero point each run gives, to the int32 sums themselves."""

    output_type = INT32
    zero_point: View  # a RowQuantization, in the plan that is being made

    @staticmethod
    def takes(node: Node) -> bool:
        is_whole = node.output.dtype == INT32 and not node.output.quantization
        return is_whole and is_bytes(node.operands[0]) and _has_byte_weights(node)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        return super().epilogue(matrix).replace(scales=None)

    def read(self, plan: Planner) -> tuple[View, View]:
        return plan.view(self.x), self.zero_point

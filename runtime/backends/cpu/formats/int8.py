"""The formats that multiply uint8 inputs by int8 weights, in exact int32 accumulators.

That pair is what the processors' dot products take, so uint8 weights are shifted to int8. The
input's zero point is folded into the bias. The weights' zero point is subtracted at load where
the kernels take nine bits, and is otherwise corrected for with the sum of each input row.
"""

from math import prod

import numpy as np

from ....memory.store import WeightStore
from ....network import INT32, Array, Node, Tensor, layers
from ....network.layers.fused import FusedProduct
from ...element_types import is_bytes
from ...reference.integer import IntegerProduct
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import storage_zero_point
from ..arguments.structs import (
    Epilogue,
    ExcessProducts,
    Geometry,
    Panels,
    QuantizedAdd,
    QuantizedRange,
)
from ..executor import Machine
from ..planning.planner import Planner
from . import packing, saturation
from .base import DepthwiseArgs, DepthwiseStaging, Format, Microkernel, PackedMatrix, for_channels
from .dynamic import add_dynamic_quantize
from .filters import Filters, is_depthwise
from .packing import CACHE_LINE

# With a longer K, an accumulator could overflow.
LONGEST_K = 2**31 // (255 * 255) - 1
_LARGEST_WINOGRAD_RESULT = 2**25 - 1  # kernels/winograd_int8.cpp says why


def _has_int8_weights(node: Node) -> bool:
    quantization, value = node.operands[1].quantization, node.operands[1].value
    if quantization is None or value is None or value.dtype not in (np.int8, np.uint8):
        return False
    by_channel = not quantization.block and quantization.axis in (None, 0)
    return by_channel and prod(value.shape[1:]) <= LONGEST_K


def signed_zero_points(weights: Tensor) -> Array:
    """Return one zero point, or one for each channel, once uint8 weights are shifted to int8."""
    assert weights.quantization
    return weights.quantization.zero_point.ravel() - 128 * (weights.dtype == np.uint8)


def _by_columns(weights: Array) -> Array:
    """Order the taps of [channels, 3, 3] or [channels, 5, 5] for a kernel that stages nothing."""
    columns = weights.transpose(0, 2, 1)
    if weights.shape[1] == 3:
        return columns
    taps = np.hstack([columns[..., :4].reshape(len(weights), -1), weights[:, 4, ::-1]])
    return taps.reshape(weights.shape)


def _in_five_pairs(weights: Array) -> Array:
    """Make [channels, 3, 3] into the quads that `slide_3x3` in depthwise_int8.cpp describes."""
    quads = np.zeros((len(weights), 3, 4), weights.dtype)
    quads[..., :3] = weights
    quads[:, 1, 3], quads[:, 0, 1] = weights[:, 0, 1], 0
    return quads


class _Int8Weights(Format):
    input_bytes, macs_a_lane = 1, 6

    def filters(self) -> Filters:
        stored = np.asarray(self.weights.value)
        signed = (stored ^ 128).view(np.int8) if stored.dtype == np.uint8 else stored
        return Filters.of(signed, np.broadcast_to(signed_zero_points(self.weights), len(stored)))

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        machine, sums, passes = self.machine, filters.sums(), 1
        if packing.folds_zero_points(machine) and filters.zero_points.any():
            filters = filters.centred()
        columns, offsets = len(sums), -filters.zero_points
        runs = filters.weights.reshape(columns, -1, run_length)
        run_count = runs.shape[1]
        # A small GEMM corrects for the weights' zero point best as a second set of weights.
        if 0 < abs(offsets).max() < 128 and run_length * columns < 32 * machine.lanes:
            second = np.broadcast_to(offsets.astype(np.int8)[:, None, None], runs.shape)
            runs, offsets, passes = np.hstack([runs, second]), offsets * 0, 2
        panels = self._safe_panels(runs) or self.panels(packing.pack_int8(runs, machine))
        widens = machine.wide_weights and panels.extra is None
        copy_run_bytes = 2 * packing.round_up(run_length, 4) if widens else 0
        return PackedMatrix(
            panels,
            self.layout(panels, Microkernel.INT8, copy_run_bytes=copy_run_bytes),
            output_channels=filters.channels,
            input_channels=filters.weights.shape[-1],
            run_count=run_count,
            run_length=run_length,
            microkernel_rows=machine.byte_rows[panels.vectors],
            streamed_bytes=panels.data.array.nbytes,
            passes=passes,
            sums=sums,
            offsets=self.by_column(offsets, np.arange(columns), np.int32)
            if offsets.any()
            else None,
        )

    def _safe_panels(self, runs: Array) -> Panels | None:
        """Pack the weights as quads, on an instruction set whose multiply-add can saturate."""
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

    def overreads(self, matrix: PackedMatrix) -> bool:
        """Return whether a run ends within one read, which to widen it is half a vector."""
        machine, widens = self.machine, matrix.layout.copy_run_bytes
        unit = 2 * machine.lanes if widens else max(machine.byte_terms, 4)
        return matrix.run_length % unit != 0


class Int8(_Int8Weights):
    """The input and the output are quantized to 8 bits, and the epilogue requantizes."""

    name = "int8"

    def __init__(self, layer: FusedProduct, machine: Machine, store: WeightStore) -> None:
        super().__init__(layer, machine, store)
        self.input_zero_point = storage_zero_point(self.x)
        self.output_type = layer.body.outputs[0].dtype

    @staticmethod
    def takes(node: Node) -> bool:
        is_int8 = _has_int8_weights(node) and is_bytes(node.operands[0]) and is_bytes(node.output)
        if is_int8 and is_depthwise(node):  # its kernel takes one zero point, which it negates
            zero_points = signed_zero_points(node.operands[1])
            is_int8 = not np.ptp(zero_points) and zero_points[0] != -128
        return is_int8 and IntegerProduct.of(node) is not None

    def _by_channel(self, channels: Array, sums: Array | None) -> tuple[Array, Array, Array]:
        """Return what the accumulators start from, their scales, and what is added after those.

        They start from the bias, less what the input's zero point adds to them. Beside a dead
        channel's tiny scale, a bias fills all 32 bits, so that one is added after the scale.
        """
        product, bias = IntegerProduct.of(self.node), self.bias
        assert product is not None and sums is not None
        starts = for_channels(product.quantized_bias(bias, bias.array if bias else None), channels)
        scales = for_channels(product.multiplier, channels).astype(np.float32)
        is_large, late = product.could_overflow(starts), np.zeros_like(scales)
        with np.errstate(over="ignore"):  # the outputs saturate
            late[is_large] = starts[is_large] * scales[is_large]
        starts = starts * ~is_large - (self.input_zero_point - self.machine.byte_shift) * sums
        return starts.astype(np.int32), scales, late

    def _requantization(self) -> Epilogue:
        output, add, residual = self.node.output, self.layer.addition, self.layer.residual
        total = None
        if add and residual:
            total = QuantizedAdd.of(output, residual, add.output, add.layer.clamp)
        return Epilogue(quantized=QuantizedRange.of(output, self.layer.bounds), sum=total)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        epilogue = self.epilogue_of_sums(matrix.output_channels, matrix.sums)
        return epilogue.replace(weight_offsets=matrix.offsets)

    def epilogue_of_sums(self, channels: Array, sums: Array | None) -> Epilogue:
        """Return the epilogue for weights that, less their zero points, add up to `sums`."""
        starts, scales, late = self._by_channel(channels, sums)
        columns = np.arange(len(starts))
        return self._requantization().replace(
            integer_bias=self.by_column(starts, columns, np.int32),
            bias=self.by_column(late, columns),
            scales=self.by_column(scales, columns),
        )

    def _reads_in_place(self) -> bool:
        """Return whether the depthwise kernel takes a pixel at a time, and stages nothing."""
        assert isinstance(self.node.layer, layers.Conv)
        window, kernel = self.node.layer.window, self.weights.shape[1:-1]
        channels, size = self.weights.static_size(0), 4 * self.machine.lanes
        if kernel not in ((3, 3), (5, 5)) or window.dilations[1] > 1 or window.strides[1] > 2:
            return False
        # Staging costs least for a 3x3 window at stride 1, and there beats a large overlap.
        stages_well = kernel == (3, 3) and window.strides[1] == 1
        overlaps_much = packing.round_up(channels, size) > 1.4 * channels
        return channels >= size and not (stages_well and overlaps_much)

    def pack_depthwise(self, filters: Filters) -> DepthwiseArgs:
        machine, store = self.machine, self.store
        filters = filters.centred() if packing.folds_zero_points(machine) else filters
        weights, offset = filters.weights[..., 0], -filters.zero_points[0]
        header, kernel = self._by_channel(filters.channels, filters.sums()), weights.shape[1:]
        if self._reads_in_place():
            channels, size = len(weights), 4 * machine.lanes
            starts = np.minimum(np.arange(0, channels, size), channels - size)
            order = np.add.outer(starts, np.arange(size)).ravel()
            weights = _by_columns(weights[order])
            header = header[0][order], header[1][order], header[2][order]
        if kernel == (3, 3) and machine.wide_weights:
            weights = _in_five_pairs(weights)
        data, period = packing.pack_depthwise_int8(weights, header, machine)
        offsets = packing.pack_depthwise_offsets(offset, kernel, machine)
        quads, tap_row_stride = packing.depthwise_quads(*kernel)
        return DepthwiseArgs(
            weights=store.pack(data),
            epilogue=self._requantization(),
            input_zero_point=self.input_zero_point,
            weight_offsets=store.pack(offsets) if offset else None,
            quads=quads,
            tap_row_stride=tap_row_stride,
            period=period,
            weight_stride=data.nbytes // period,
        )

    def depthwise_staging(self, g: Geometry, band: int) -> tuple[DepthwiseStaging, int]:
        if self._reads_in_place():  # only a row of padding is made
            unstaged = DepthwiseStaging(taps=0, rows=0, row_bytes=0, phase_width=0, phase_bytes=0)
            return unstaged, g.width * g.channels
        phase_width = g.out_width + (g.kernel_width - 1) * g.dilation_x // g.stride_x
        phase_bytes, scratch = phase_width * g.channels, ScratchLayout()
        # An odd count of lines spreads the rows over the cache's sets.
        lines = packing.round_up(phase_bytes * g.stride_x, CACHE_LINE) // CACHE_LINE
        row_bytes = (lines // 2 * 2 + 1) * CACHE_LINE
        quads, _ = packing.depthwise_quads(g.kernel_height, g.kernel_width)
        staging = DepthwiseStaging(
            taps=scratch.add(4 * quads, np.int64),
            # The last vector that is loaded may reach past the last row.
            rows=scratch.add(g.input_rows(band) * row_bytes + 4 * self.machine.lanes, np.uint8),
            row_bytes=row_bytes,
            phase_width=phase_width,
            phase_bytes=phase_bytes,
        )
        return staging, scratch.size

    def winograd_weights(self) -> tuple[Panels, Array] | None:
        """Return 3x3 weights packed for Winograd, and each filter's sum, if that is exact here."""
        if not self.machine.isa.startswith("avx"):  # The others have no int16 dot product.
            return None
        return self.shared("winograd", self._pack_winograd)

    def _pack_winograd(self) -> tuple[Panels, Array] | None:
        filters = self.filters().centred()
        sums = filters.sums()
        of_one_sign = (np.abs(filters.matrix).sum(1) + np.abs(sums)) // 2
        if 255 * of_one_sign.max() > _LARGEST_WINOGRAD_RESULT:
            return None
        packed = packing.pack_winograd_int8(filters.weights, self.machine)
        return None if packed is None else (self.panels(packed), sums)

    def read(self, plan: Planner) -> tuple[View, None]:
        return plan.view(self.x), None


class DynamicInt8(_Int8Weights):
    """Each run quantizes the float input, by row or as a whole, and the output is float."""

    name = "dynamic_int8"

    @staticmethod
    def takes(node: Node) -> bool:
        dynamic = getattr(node.layer, "dynamic", None) not in (None, layers.Dynamic.PER_BLOCK)
        takes_floats = not node.operands[0].quantization and not is_depthwise(node)
        return dynamic and takes_floats and _has_int8_weights(node)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        assert matrix.sums is not None and self.weights.quantization
        return self.float_epilogue(matrix.output_channels).replace(
            integer_bias=self.by_column(-matrix.sums, np.arange(len(matrix.sums)), np.int32),
            scales=self.by_column(self.weights.quantization.scale, matrix.output_channels),
            weight_offsets=matrix.offsets,
        )

    def read(self, plan: Planner) -> tuple[View, View]:
        return add_dynamic_quantize(plan, plan.real(self.x), self.dynamic is layers.Dynamic.PER_ROW)


class Int8ToInt32(DynamicInt8):
    """Each run gives the 8-bit input's zero point, and the output is the accumulators."""

    name, output_type = "int8_to_int32", INT32
    zero_point: View  # a RowQuantization, in the plan that is being made

    @staticmethod
    def takes(node: Node) -> bool:
        is_int32 = node.output.dtype == INT32 and not node.output.quantization
        return is_int32 and is_bytes(node.operands[0]) and _has_int8_weights(node)

    def epilogue(self, matrix: PackedMatrix) -> Epilogue:
        return super().epilogue(matrix).replace(scales=None)

    def read(self, plan: Planner) -> tuple[View, View]:
        return plan.view(self.x), self.zero_point

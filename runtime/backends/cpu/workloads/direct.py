"""The algorithms that multiply by the weights as they are: implicit GEMM, GEMM and depthwise.

Their kernels, in kernels/conv.cpp, work through an image a band of output rows at a time. A band's
input may come from another of them instead of from memory, which is how chain.py fuses layers, so
each one's arguments and scratch memory can hold the other's.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from ....network import Array
from ....network.tape import maximum, minimum, recorded
from ...views import Sizes, View
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Epilogue, Geometry
from ..formats import FloatFormat, Format
from ..formats.base import ConvArgs, DepthwiseArgs, PackedMatrix, as_rows
from ..formats.filters import merged_groups
from ..formats.packing import CACHE_LINE
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .plain_conv import PlainConv, add_recompute
from .products import L1_BYTES, L2_BYTES, Algorithm, Convolution, divide_up


class Stage(NamedTuple):
    """A stage applies weights to an image, or to the bands that another computes on demand."""

    weights: PackedGemm | Depthwise
    geometry: Geometry
    source: View | Stage

    def cycles(self) -> float:
        before = self.source.cycles() if isinstance(self.source, Stage) else 0
        return self.weights.cycles(self.geometry) + before

    def tiles(self, plan: Planner, units: int) -> int:
        """Keep a chain's tiles few, since each computes its source's edge rows again."""
        link = self
        while isinstance(link.source, Stage):
            if link.geometry.kernel_height > 1:
                units = minimum(units, 2 * plan.machine.threads)
            link = link.source
        return plan.tiles(self.cycles(), units)


class Chainable(Algorithm):
    """An algorithm of this kind can be a link of a chain."""

    weight_bytes: int

    @abstractmethod
    def stage(self, plan: Planner, source: Stage | None) -> Stage:
        """Apply it to the source's bands, or else to the layer's whole input."""

    @abstractmethod
    def add_stage(self, plan: Planner, stage: Stage, y: View, residual: View | None) -> None:
        """Add one step that computes the stage and all of its sources."""


class _MatrixSizes(NamedTuple):
    fewest_rows: int  # in a band
    streamed_bytes: int
    panel_count: int
    block: int
    input_bytes: int
    converts_rows: bool  # Each tile then converts all the rows that it reads.


class PackedGemm:
    """This multiplies by one packed matrix, and applies the layer's epilogue or the given one."""

    def __init__(
        self, algorithm: str, format: Format, matrix: PackedMatrix, epilogue: Epilogue | None = None
    ) -> None:
        self.algorithm, self.format, self.matrix = algorithm, format, matrix
        self.epilogue = epilogue or format.epilogue(matrix)
        self.columns, streamed = len(matrix.output_channels), matrix.streamed_bytes
        panel_count = divide_up(self.columns, matrix.panels.vectors * format.machine.lanes)
        # Work that is repeated for each block of panels calls for large blocks.
        is_large = matrix.prepares_rows or streamed < L2_BYTES // 2
        block = max((L2_BYTES // 2 if is_large else L1_BYTES) * panel_count // streamed, 1)
        self.panels = matrix.panels.replace(block=block)
        self._sizes = _MatrixSizes(
            matrix.paired.copy_rows if matrix.paired else 6 * matrix.microkernel_rows,
            streamed,
            panel_count,
            block,
            format.input_bytes,
            bool(matrix.layout.copy_rows or matrix.paired),
        )

    def cycles(self, geometry: Geometry) -> float:
        matrix, speed = self.matrix, self.format.macs_a_lane * self.format.machine.lanes
        each = matrix.run_count * matrix.run_length / speed + 0.125
        return geometry.pixels * self.columns * each + matrix.streamed_bytes / 32

    def add_rows(
        self, plan: Planner, x: View, y: View, residual: View | None, quantization: View | None
    ) -> None:
        """Add a plain GEMM, from x of [M, K] to y of [M, N]."""
        rows, k = x.shape
        image = x.with_layout((1, rows, 1, k), (0, x.strides[0], k, 1))
        out = y.with_layout((1, rows, 1, self.columns), (0, y.strides[0], y.strides[0], 1))
        stage = Stage(self, Geometry.of(image.shape, out.shape), image)
        self.add(plan, stage, out, residual, quantization)

    def add(
        self,
        plan: Planner,
        stage: Stage,
        y: View,
        residual: View | None,
        quantization: View | None = None,
    ) -> None:
        """Add an implicit GEMM, whose input has contiguous channels.

        `quantization` has the RowQuantization of an input that was quantized in this run.
        """
        tiles, column_parts, band = self._tiles(plan, stage)
        args, scratch = self.arguments(plan, stage, band)
        args.y, args.y_pixel_stride, args.column_parts = y, y.strides[2], column_parts
        args.epilogue = self.epilogue.adding(residual)
        if quantization:
            args.dynamic, args.row_quantization = True, quantization
            args.row_quantization_stride = quantization.shape[0] > 1
        algorithm = "paired_gemm" if args.paired else self.algorithm
        plan.step(f"{algorithm}_{self.format.name}", args, tiles, scratch)

    def _tiles(self, plan: Planner, stage: Stage) -> tuple[int, int, int]:
        g, source = stage.geometry, stage.source
        rows, is_fed = g.batch * g.out_height, isinstance(source, Stage)
        units = minimum(rows, rows * g.out_width // self.matrix.microkernel_rows)
        tiles = stage.tiles(plan, units)
        is_copied = isinstance(source, Stage) or self._needs_staging(g, source)
        work = g.numbers, self.cycles(g), tiles, is_fed, is_copied
        return _divide(self._sizes, plan.tiling, *work)

    def arguments(self, plan: Planner, stage: Stage, band: int) -> tuple[ConvArgs, int]:
        """Return the arguments that compute `band` rows at a time, and their scratch bytes."""
        g, source, matrix = stage.geometry, stage.source, self.matrix
        fewest = self.format.pairs_from
        paired = matrix.paired if matrix.paired and fewest and g.pixels >= fewest else None
        args = ConvArgs(
            geometry=g,
            y_pixel_stride=self.columns,
            run_count=matrix.run_count * matrix.passes,
            run_length=matrix.run_length,
            weights=self.panels,
            layout=matrix.layout,
            paired=paired,
            epilogue=self.epilogue,
            band=band,
            input_zero_point=self.format.input_zero_point,
        )
        size, scratch = self.format.input_bytes, ScratchLayout()
        row_stride, pixel_stride = g.input_width() * g.channels, g.channels
        tap_pitch = g.dilation_y
        if isinstance(source, Stage) or self._needs_staging(g, source):
            if not isinstance(source, Stage):
                args.staged_width = g.input_width()
                args.staged_pitch = tap_pitch = _staged_pitch(g, band)
            # The band comes first. An int8 microkernel reads a little past its end.
            scratch.add(_staged_rows(g, band, tap_pitch) * row_stride * size + CACHE_LINE, np.uint8)
        else:
            _, row_stride, pixel_stride, _ = source.strides
            source.buffer.overread |= self.format.overreads(matrix)
        if isinstance(source, Stage):
            assert isinstance(source.weights, Depthwise)
            args.depthwise, source_bytes = source.weights.arguments(plan, source, band)
            args.depthwise_scratch = scratch.add(source_bytes, np.uint8)
        else:
            args.x = source
            args.x_batch_stride, args.x_row_stride, args.x_pixel_stride, _ = source.strides
        gemm_bytes = paired.scratch_bytes if paired else self.format.gemm_scratch(matrix)
        args.gemm_scratch = scratch.add(gemm_bytes, np.uint8)
        across = g.kernel_width * g.channels // matrix.run_length
        down, right = tap_pitch * row_stride * size, g.dilation_x * pixel_stride * size
        args.runs = plan.table(_run_offsets, matrix.run_count, matrix.passes, across, down, right)
        return args, scratch.size

    def _needs_staging(self, g: Geometry, x: View) -> bool:
        """Return whether the microkernel cannot read the input where it lies."""
        past_end = g.input_width() - g.width, g.input_rows(g.out_height) - g.height
        if maximum(g.pad_top, g.pad_left, *past_end) > 0:
            return True
        broken_runs = self.matrix.run_length > g.channels and x.strides[2] != g.channels
        return broken_runs or (x.buffer.external and self.format.overreads(self.matrix))


def _staged_pitch(g: Geometry, band: int) -> int:
    """Return how far apart the taps' staged rows start, which leaves out those that none reads."""
    pitch: int = minimum(g.dilation_y, (band - 1) * g.stride_y + 1) if g.dilation_y > 1 else 1
    return pitch


def _staged_rows(g: Geometry, band: int, pitch: int) -> int:
    return (band - 1) * g.stride_y + (g.kernel_height - 1) * pitch + 1


def _run_offsets(count: int, passes: int, across: int, down: int, right: int) -> Array:
    """Return the indirection table: the byte offset of each run from the start of its window."""
    runs = [run // across * down + run % across * right for run in range(count)]
    return np.array(runs * passes, np.int64)


@recorded
def _divide(
    matrix: _MatrixSizes,
    tiling: Tiling,
    numbers: Sizes,
    work: float,
    tiles: int,
    is_fed: bool,
    is_copied: bool,
) -> tuple[int, int, int]:
    """Return the tiles, how many of them share the same rows, and the rows to compute at once."""
    g, threads, parts = Geometry.from_numbers(numbers), tiling.threads, 1
    rows, pixel_bytes = g.batch * g.out_height, g.channels * matrix.input_bytes
    if not is_fed and matrix.streamed_bytes > 2 * rows * g.out_width * pixel_bytes:
        # Each thread streams its own share of the weights, which outweigh the input.
        parts = tiling.tiles(work, matrix.panel_count)
        parts = min(parts, threads) if is_copied or matrix.converts_rows else parts
        tiles = parts * max(min(threads // parts, tiles), 1) if parts > 1 else tiles
    line = g.input_width() * pixel_bytes
    band, work = _band(matrix, g, line * g.stride_y, is_copied), work / parts
    if is_copied:  # copying a wide window's padding may outweigh its arithmetic
        work += _staged_rows(g, band, _staged_pitch(g, band)) * line * rows / band / 16
    return max(tiles, parts * tiling.slices(work, rows)), parts, band


def _band(matrix: _MatrixSizes, g: Geometry, bytes_a_row: int, is_copied: bool) -> int:
    """Return a band's rows. Copied ones stay in L1, unless many weights stream past them."""
    budget = L2_BYTES
    if matrix.block >= matrix.panel_count:
        budget = L1_BYTES if is_copied else g.out_height * bytes_a_row
    fewest = divide_up(matrix.fewest_rows, g.out_width)
    fewest = max(fewest, 4) if bytes_a_row < L1_BYTES else fewest
    return divide_up(g.out_height, divide_up(g.out_height, max(budget // bytes_a_row, fewest)))


class ImplicitGemm(Chainable):
    """Each group is one GEMM, whose rows are the windows. Narrow groups are joined into one."""

    name = "implicit_gemm"

    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv)
        matrices = self.format.shared((conv.groups, conv.dilations[1] == 1), self._pack)
        self._gemms = [PackedGemm(self.name, self.format, matrix) for matrix in matrices]
        self.weight_bytes = sum(matrix.panels.data.array.nbytes for matrix in matrices)
        self._plain = None
        if len(matrices) < conv.groups and isinstance(self.format, FloatFormat):
            self._plain = PlainConv.of(self.format, conv.kernel, conv.groups)
            self._epilogue = self.format.float_epilogue(np.arange(conv.filters))

    def _pack(self) -> list[PackedMatrix]:
        conv = self.conv
        run_pixels = conv.kernel[1] if conv.dilations[1] == 1 else 1
        parts = merged_groups(conv.unpacked_filters(), conv.groups, conv.machine.lanes)
        return [self.format.pack(part, run_pixels * part.weights.shape[-1]) for part in parts]

    def add(self, plan: Planner, y: View, residual: View | None) -> None:
        (x, quantization), channel, column = self.conv.read(plan), 0, 0
        if x.strides[3] != 1 and x.shape[3] > 1:
            x = plan.dense(x)
        for gemm in self._gemms:
            inputs = x.sliced(3, channel, gemm.matrix.input_channels)
            added = residual.sliced(-1, column, gemm.columns) if residual else None
            self._add_group(plan, gemm, inputs, y, column, added, quantization)
            channel, column = channel + gemm.matrix.input_channels, column + gemm.columns
        if self._plain:
            geometry = self.conv.geometry(plan, x.shape[3])
            add_recompute(plan, self._plain, geometry, x, y, self._epilogue.adding(residual))

    def _add_group(
        self,
        plan: Planner,
        gemm: PackedGemm,
        x: View,
        y: View,
        column: int,
        residual: View | None,
        quantization: View | None,
    ) -> None:
        """Add the step that computes y's channels from `column` on."""
        stage = Stage(gemm, self.conv.geometry(plan, gemm.matrix.input_channels), x)
        gemm.add(plan, stage, y.sliced(3, column, gemm.columns), residual, quantization)

    def stage(self, plan: Planner, source: Stage | None) -> Stage:
        (gemm,), conv = self._gemms, self.conv
        return Stage(gemm, conv.geometry(plan, conv.channels), source or conv.dense_input(plan))

    def add_stage(self, plan: Planner, stage: Stage, y: View, residual: View | None) -> None:
        self._gemms[0].add(plan, stage, y, residual)


class Gemm(ImplicitGemm):
    """For a pointwise convolution, the pixels of all the images are the rows of one matrix."""

    name = "gemm"

    def _add_group(
        self,
        plan: Planner,
        gemm: PackedGemm,
        x: View,
        y: View,
        column: int,
        residual: View | None,
        quantization: View | None,
    ) -> None:
        rows, out = as_rows(plan, x), as_rows(plan, y).sliced(1, column, gemm.columns)
        gemm.add_rows(plan, rows, out, residual, quantization)


class Depthwise(Chainable):
    """Each lane of a vector has a channel, with that channel's own filter."""

    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv)
        self._args = self.format.pack_depthwise(conv.unpacked_filters())
        self.weight_bytes = self._args.weights.array.nbytes

    def cycles(self, geometry: Geometry) -> float:
        taps = geometry.kernel_height * geometry.kernel_width
        return geometry.pixels * geometry.channels * taps / 20

    def add(self, plan: Planner, y: View, residual: View | None) -> None:
        self.add_stage(plan, self.stage(plan, None), y, residual)

    def stage(self, plan: Planner, source: Stage | None) -> Stage:
        conv, channels = self.conv, self.conv.filters
        if source:
            return Stage(self, conv.geometry(plan, channels), source)
        x = conv.read(plan)[0]
        if channels > x.shape[-1]:  # each channel is repeated, once for each of its filters
            x = x.with_layout((*x.shape, channels // x.shape[-1]), (*x.strides, 0))
        x = plan.reshape(plan.dense(x), (*x.shape[:3], channels))
        return Stage(self, conv.geometry(plan, channels), x)

    def add_stage(self, plan: Planner, stage: Stage, y: View, residual: View | None) -> None:
        g = stage.geometry
        if g.width == g.out_width == g.kernel_width == 1 and not g.pad_left:
            # The kernels work along rows, so a single column is taken as one.
            image, output = (g.batch, 1, g.height, g.channels), (g.batch, 1, g.out_height)
            window = (1, g.kernel_height), (1, g.stride_y), (1, g.dilation_y)
            g = Geometry.of(image, output, *window, (0, g.pad_top))
            stage = stage._replace(geometry=g)
        tiles = stage.tiles(plan, g.batch * g.out_height)
        band = L1_BYTES // (g.width * g.channels * g.stride_y * self.format.input_bytes)
        band = maximum(band, 7 if isinstance(stage.source, View) else 4)
        args, scratch = self.arguments(plan, stage, minimum(band, g.out_height))
        args.y = y
        plan.step(f"depthwise_{self.format.name}", args, tiles, scratch)

    def arguments(self, plan: Planner, stage: Stage, band: int) -> tuple[DepthwiseArgs, int]:
        """Return the arguments that compute `band` rows at a time, and their scratch bytes."""
        g, source = stage.geometry, stage.source
        staging, staging_bytes = self.format.depthwise_staging(g, band)
        args = self._args.replace(geometry=g, band=band, staging=staging)
        if isinstance(source, View):
            args.x = source
            return args, staging_bytes
        assert isinstance(source.weights, PackedGemm)
        rows, scratch = g.input_rows(band), ScratchLayout()
        args.source, source_bytes = source.weights.arguments(plan, source, rows)
        scratch.add(rows * g.width * g.channels * self.format.input_bytes, np.uint8)
        args.window_bytes = scratch.add(maximum(staging_bytes, source_bytes), np.uint8)
        return args, scratch.size

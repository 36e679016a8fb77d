"""Convolution as one matrix product, and with a filter for each channel. Each feeds the other."""

from typing import NamedTuple

import numpy as np

from ....network import Array
from ....network.tape import maximum, minimum, recorded
from ...views import Sizes, View
from ..arguments.structs import Geometry
from ..formats import Format
from ..formats.base import ConvArgs, DepthwiseArgs, PackedMatrix
from ..formats.filters import Filters
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .products import FAR_BYTES, NEAR_BYTES, Algorithm, Application, divide_up


class _MatrixSizes(NamedTuple):
    tile_rows: int
    streamed_bytes: int
    panel_count: int
    block: int
    input_bytes: int


class Direct(Algorithm):
    def __init__(self, format: Format, matrix: PackedMatrix) -> None:
        self.format, self.matrix, self.epilogue = format, matrix, format.epilogue(matrix)
        self.columns, self.weight_bytes = len(matrix.channels), matrix.panels.data.array.nbytes
        self.panel_count = divide_up(self.columns, matrix.panels.vectors * format.machine.lanes)
        # Work that is repeated for each block of panels calls for large blocks.
        large = format.prepares_rows(matrix) or matrix.streamed_bytes < FAR_BYTES // 2
        budget = FAR_BYTES // 2 if large else NEAR_BYTES
        block = max(budget * self.panel_count // matrix.streamed_bytes, 1)
        self.panels = matrix.panels.replace(block=block)
        self.sizes = _MatrixSizes(
            matrix.tile_rows, matrix.streamed_bytes, self.panel_count, block, format.input_bytes
        )

    def cycles(self, geometry: Geometry) -> float:
        matrix, speed = self.matrix, self.format.macs_a_lane * self.format.machine.lanes
        each = matrix.run_count * matrix.run_length / speed + 0.125
        return geometry.pixels * self.columns * each + matrix.streamed_bytes / 32

    def add_rows(
        self, plan: Planner, x: View, y: View, residual: View | None, scales: View | None = None
    ) -> None:
        """For a 1x1 window: x is [rows, depth], and y is [rows, columns]."""
        rows, depth = x.shape
        image = x.with_layout((1, rows, 1, depth), (0, x.strides[0], depth, 1))
        out = y.with_layout((1, rows, 1, self.columns), (0, y.strides[0], y.strides[0], 1))
        application = Application(self, Geometry.of(image.shape, out.shape), image)
        self.add(plan, application, out, residual, scales)

    def add(
        self,
        plan: Planner,
        application: Application,
        y: View,
        residual: View | None,
        scales: View | None = None,
    ) -> None:
        """`scales` has the RowQuantization of an input that was quantized in this run."""
        g, source = application.geometry, application.source
        rows, is_fed = g.batch * g.out_height, isinstance(source, Application)
        tiles = application.tiles(plan, minimum(rows, rows * g.out_width // self.matrix.tile_rows))
        copied = isinstance(source, Application) or self._needs_staging(g, source)
        work = g.numbers, self.cycles(g), tiles, is_fed, copied
        tiles, parts, band = _divide(self.sizes, plan.tiling, *work)
        args, scratch = self.arguments(plan, application, band)
        args.y, args.y_pixel_stride, args.column_parts = y, y.strides[2], parts
        args.epilogue = self.epilogue.adding(residual)
        if scales:
            args.dynamic, args.row_quantization = True, scales
            args.row_quantization_stride = scales.shape[0] > 1
        plan.step(self.format.matrix_kernel, args, tiles, scratch)

    def arguments(self, plan: Planner, application: Application, band: int) -> tuple[ConvArgs, int]:
        """Those that compute `band` rows at a time, and their scratch bytes."""
        g, source, matrix = application.geometry, application.source, self.matrix
        args = ConvArgs(
            geometry=g,
            y_pixel_stride=self.columns,
            run_count=matrix.run_count * matrix.passes,
            run_length=matrix.run_length,
            weights=self.panels,
            coding=matrix.coding,
            epilogue=self.epilogue,
            band=band,
            input_zero_point=self.format.input_zero_point,
        )
        size, staged = self.format.input_bytes, 0
        row_stride, pixel_stride = g.input_width() * g.channels, g.channels
        if isinstance(source, Application):
            assert isinstance(source.algorithm, Depthwise)
            args.depthwise, staged = source.algorithm.arguments(plan, source, band)
            staged += band * row_stride * size + 128
        else:
            args.x = source
            args.x_batch_stride, args.x_row_stride, args.x_pixel_stride, _ = source.strides
            if self._needs_staging(g, source):
                args.staged_width, staged = g.input_width(), g.input_rows(band) * row_stride * size
            else:
                _, row_stride, pixel_stride, _ = source.strides
                source.buffer.overread |= self.format.overreads(matrix)
        across = g.kernel_width * g.channels // matrix.run_length
        down, right = g.dilation_y * row_stride * size, g.dilation_x * pixel_stride * size
        args.runs = plan.table(_runs, matrix.run_count, matrix.passes, across, down, right)
        args.staged_bytes = (staged + 127) & ~63
        return args, args.staged_bytes + self.format.matrix_scratch(matrix)

    def _needs_staging(self, g: Geometry, x: View) -> bool:
        past_end = g.input_width() - g.width, g.input_rows(g.out_height) - g.height
        if maximum(g.pad_top, g.pad_left, *past_end) > 0:
            return True
        broken_runs = self.matrix.run_length > g.channels and x.strides[2] != g.channels
        return broken_runs or (x.buffer.external and self.format.overreads(self.matrix))


def _runs(count: int, passes: int, across: int, down: int, right: int) -> Array:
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
    copied: bool,
) -> tuple[int, int, int]:
    """The tiles, how many of them share the same rows, and the rows to compute at once."""
    g, threads, parts = Geometry.from_numbers(numbers), tiling.threads, 1
    rows, pixel_bytes = g.batch * g.out_height, g.channels * matrix.input_bytes
    if not is_fed and matrix.streamed_bytes > 2 * rows * g.out_width * pixel_bytes:
        # Each thread streams its own share of the weights, which outweigh the input.
        parts = tiling.tiles(work, matrix.panel_count)
        parts = min(parts, threads) if copied else parts
        tiles = parts * max(min(threads // parts, tiles), 1) if parts > 1 else tiles
    line = g.input_width() * pixel_bytes
    band, work = _band(matrix, g, line * g.stride_y, copied), work / parts
    if copied:  # a wide window's padding may outweigh its sums
        work += g.input_rows(band) * line * rows / band / 16
    return max(tiles, parts * tiling.slices(work, rows)), parts, band


def _band(matrix: _MatrixSizes, g: Geometry, bytes_a_row: int, copied: bool) -> int:
    """Rows that are copied should stay near, unless many weights stream past them."""
    budget = FAR_BYTES
    if matrix.block >= matrix.panel_count:
        budget = NEAR_BYTES if copied else g.out_height * bytes_a_row
    fewest = divide_up(6 * matrix.tile_rows, g.out_width)
    fewest = max(fewest, 4) if bytes_a_row < NEAR_BYTES else fewest
    return divide_up(g.out_height, divide_up(g.out_height, max(budget // bytes_a_row, fewest)))


class Depthwise(Algorithm):
    def __init__(self, format: Format, filters: Filters) -> None:
        self.format, self.columns = format, len(filters.weights)
        self._args = format.pack_depthwise(filters)
        self.weight_bytes = self._args.weights.array.nbytes

    def cycles(self, geometry: Geometry) -> float:
        taps = geometry.kernel_height * geometry.kernel_width
        return geometry.pixels * geometry.channels * taps / 20

    def add(self, plan: Planner, application: Application, y: View, residual: View | None) -> None:
        g = application.geometry
        if g.width == g.out_width == g.kernel_width == 1 and not g.pad_left:
            # The kernels work along rows, so a single column is taken as one.
            image, output = (g.batch, 1, g.height, g.channels), (g.batch, 1, g.out_height)
            window = (1, g.kernel_height), (1, g.stride_y), (1, g.dilation_y)
            g = Geometry.of(image, output, *window, (0, g.pad_top))
            application = application._replace(geometry=g)
        tiles = application.tiles(plan, g.batch * g.out_height)
        band = NEAR_BYTES // (g.width * g.channels * g.stride_y * self.format.input_bytes)
        band = maximum(band, 7 if isinstance(application.source, View) else 4)
        args, scratch = self.arguments(plan, application, minimum(band, g.out_height))
        args.y = y
        plan.step(self.format.depthwise_kernel, args, tiles, scratch)

    def arguments(
        self, plan: Planner, application: Application, band: int
    ) -> tuple[DepthwiseArgs, int]:
        """Those that compute `band` rows at a time, and their scratch bytes."""
        g, source = application.geometry, application.source
        args = self._args.replace(geometry=g, band=band)
        scratch = self.format.depthwise_scratch(g, band)
        if isinstance(source, View):
            args.x = source
            return args, scratch
        assert isinstance(source.algorithm, Direct)
        rows = g.input_rows(band)
        args.window_bytes = (rows * g.width * g.channels * self.format.input_bytes + 63) & ~63
        args.source, before = source.algorithm.arguments(plan, source, rows)
        return args, args.window_bytes + maximum(scratch, before)

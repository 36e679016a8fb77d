"""Winograd's minimal filtering for 3x3 convolutions of stride 1, after Lavin and Gray.

F(m x m, 3x3) computes a patch of m x m outputs with (m + 2)^2 multiplications for each channel and
filter, in place of 9 m^2. The weights are transformed at load. A kernel transforms a batch of
patches, does one GEMM for each of the (m + 2)^2 positions, and transforms the results back.
"""

from typing import ClassVar

import numpy as np

from ....network.tape import recorded
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Epilogue, Geometry, Panels, Struct
from ..formats import Bfloat16, Int8, Int16, int16, packing
from ..formats.base import row_copy_bytes
from ..formats.packing import CACHE_LINE
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .plain_conv import PlainConv
from .products import L2_BYTES, Algorithm, Convolution, divide_up


class WinogradScratch(Struct):
    """The transformed inputs and outputs each have a plane for each position of a patch.

    A plane has a row for each patch: all of its channels, or its columns of one panel.
    """

    inputs: int  # a byte offset, as is the next
    outputs: int
    row_bytes: int  # of the inputs
    input_plane_bytes: int
    output_plane_bytes: int


def reserve_planes(
    scratch: ScratchLayout, positions: int, inputs: tuple[int, int], outputs: tuple[int, int]
) -> WinogradScratch:
    """Reserve the planes. Each pair gives the rows of a plane, and the bytes of a row."""
    # The extra line keeps the planes from falling into the same sets of the cache.
    input_plane, output_plane = (rows * size + CACHE_LINE for rows, size in (inputs, outputs))
    return WinogradScratch(
        inputs=scratch.add(positions * input_plane, np.uint8),
        outputs=scratch.add(positions * output_plane, np.uint8),
        row_bytes=inputs[1],
        input_plane_bytes=input_plane,
        output_plane_bytes=output_plane,
    )


class WinogradArgs(Struct):
    x: View | None = None
    y: View | None = None
    geometry: Geometry | None = None
    weights: Panels  # as [panel][position][channel][column]
    position_rows: int = 0  # a panel's rows for each position
    epilogue: Epilogue
    batch: int = 0  # patches to transform at once
    column_parts: int = 0  # tiles that share the same patches
    scratch: WinogradScratch | None = None
    plain: PlainConv | None = None  # for a float patch that holds a NaN or an infinity
    # bfloat16 rounds the microkernel's rows into scratch memory, at this offset and of this size.
    # int16 keeps the scales of all its rows at that offset.
    copies: int = 0
    copy_run_bytes: int = 0
    input_zero_point: int = 0  # for int8


class _Winograd(Algorithm):
    side: ClassVar[int]  # of a patch of outputs
    element_bytes: ClassVar[int]  # of a transformed input

    def __init__(
        self, conv: Convolution, kernel: str, args: WinogradArgs, microkernel_rows: tuple[int, ...]
    ) -> None:
        """Take from a subclass its kernel, and the arguments that depend on no plan."""
        super().__init__(conv)
        self._kernel, self._microkernel_rows = kernel, microkernel_rows[args.weights.vectors]
        self._positions = (self.side + 2) ** 2
        position_rows = self.format.panel_rows(args.weights) // self._positions
        self._args = args.replace(position_rows=position_rows)
        vector_bytes = 4 * conv.machine.lanes
        self._input_row_bytes = packing.round_up(conv.channels * self.element_bytes, vector_bytes)
        self._output_row_bytes = args.weights.vectors * vector_bytes

    def add(self, plan: Planner, y: View, residual: View | None) -> None:
        x, g = self.conv.dense_input(plan), self.conv.geometry(plan, self.conv.channels)
        tiles, column_parts, batch = self._tiles(plan, g)
        args = self._args.replace(x=x, y=y, geometry=g, batch=batch, column_parts=column_parts)
        args.epilogue, scratch = args.epilogue.adding(residual), ScratchLayout()
        inputs, outputs = (batch, self._input_row_bytes), (batch, self._output_row_bytes)
        args.scratch = reserve_planes(scratch, self._positions, inputs, outputs)
        args.copies = scratch.add(self._copy_bytes(batch), np.uint8)
        plan.step(self._kernel, args, tiles, scratch.size)

    def _copy_bytes(self, batch: int) -> int:
        machine = self.conv.machine
        if self._kernel.endswith(Int16.name):
            return 4 * (self._positions * batch + machine.lanes)
        return row_copy_bytes(self._microkernel_rows, self._args.copy_run_bytes, machine)

    def _tiles(self, plan: Planner, g: Geometry) -> tuple[int, int, int]:
        weights, lanes, rows = self._args.weights, plan.machine.lanes, self._microkernel_rows
        patches = g.batch * divide_up(g.out_height, self.side) * divide_up(g.out_width, self.side)
        each = weights.columns / (self.format.macs_a_lane * lanes) + 0.25
        cycles = patches * self._positions * g.channels * each
        return _divide(
            plan.tiling,
            plan.tiles(cycles, patches // rows),
            cycles,
            patches,
            self._positions * (self._input_row_bytes + self._output_row_bytes),
            rows,
            weights.data.array.nbytes,
            divide_up(weights.columns, weights.vectors * lanes),
        )


@recorded
def _divide(
    tiling: Tiling,
    tiles: int,
    cycles: float,
    patches: int,
    patch_bytes: int,
    microkernel_rows: int,
    weight_bytes: int,
    panels: int,
) -> tuple[int, int, int]:
    """Return the tiles, how many share the same patches, and the patches to transform at once."""
    # Weights that stay in the cache can be met often, by a few patches that stay nearer still.
    batch = microkernel_rows * (1 + (weight_bytes >= L2_BYTES // 4))
    threads, parts = tiling.threads, 1
    if weight_bytes > 3 * L2_BYTES // 2:
        batch = max(L2_BYTES * 3 // 2 // patch_bytes, 25)
        tiles = min(tiles, threads * tiling.slices(cycles, patches))
        if patches < 16 * threads + 8:
            tiles = parts = min(tiling.tiles(cycles, panels), threads)
    return tiles, parts, min(batch, patches)


class _FloatWinograd(_Winograd):
    element_bytes = 4

    def __init__(self, conv: Convolution) -> None:
        format, side, copy_run_bytes = conv.format, self.side, 0
        # A side of 4 would multiply the error of bfloat16 too much, so it stays in float32.
        if isinstance(format, Bfloat16) and side == 2:
            copy_run_bytes = format.copy_run_bytes(conv.channels)
        dtype = format.name if copy_run_bytes or conv.winograd_speedup > 1 else "float32"

        def pack() -> Panels:
            weights, in_bfloat16 = format.filters().weights, bool(copy_run_bytes)
            if dtype == "int16":
                taps = weights.reshape(conv.filters, 9, conv.channels)
                transformed = packing.winograd_transform(side) @ taps
                return format.panels(int16.pack_int16(transformed, conv.machine))
            return format.panels(packing.pack_winograd(weights, side, conv.machine, in_bfloat16))

        args = WinogradArgs(
            weights=format.shared(("winograd", side), pack),
            epilogue=format.float_epilogue(np.arange(conv.filters)),
            plain=PlainConv.of(format, (3, 3)),
            copy_run_bytes=copy_run_bytes,
        )
        rows = conv.machine.byte_rows if dtype == "int16" else conv.machine.float_rows
        super().__init__(conv, f"winograd_{side}x{side}_{dtype}", args, rows)


class Winograd2x2(_FloatWinograd):
    side = 2


class Winograd4x4(_FloatWinograd):
    side = 4


class WinogradInt8(_Winograd):
    """This is F(4x4, 3x3) in int16 with int32 accumulators, which is exact."""

    side, element_bytes = 4, 2

    def __init__(self, conv: Convolution) -> None:
        format = conv.format
        assert isinstance(format, Int8)
        packed = format.winograd_weights()
        assert packed
        panels, sums = packed
        args = WinogradArgs(
            weights=panels,
            epilogue=format.epilogue_of_sums(np.arange(conv.filters), sums),
            input_zero_point=format.input_zero_point,
        )
        super().__init__(conv, "winograd_int8", args, conv.machine.byte_rows)

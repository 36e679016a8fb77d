"""Winograd's F(6, 3) and F(4, 5), for float convolutions of stride 1 along one axis.

Audio models are made of these. A longer filter is cut into pieces of four taps that share the
transformed input, since larger transforms would lose too much precision. With a dilation of d, the
signal is d interleaved phases, each of which is convolved without one.
"""

from typing import Final

import numpy as np

from ....network import Array
from ....network.tape import exceeds, recorded
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Epilogue, Geometry, Panels, Struct
from ..formats import packing
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .candidates import forced_names
from .convolution import FEWEST_1D_OUTPUTS
from .plain_conv import PlainConv
from .products import L2_BYTES, Algorithm, Convolution, divide_up
from .winograd import WinogradScratch, reserve_planes

_FINITE_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
LINE_POINTS: Final = 8  # those and infinity
PIECE_TAPS: Final = 4


class Winograd1dArgs(Struct):
    """The signal is an image of one column. A block is `side` outputs of each phase."""

    x: View
    y: View
    geometry: Geometry
    weights: Panels  # as [panel][point][piece][channel][column]
    panel_rows: int
    plain: PlainConv  # for a patch that holds a NaN or an infinity
    epilogue: Epilogue
    side: int
    pieces: int
    has_last: bool  # the last piece has a tap for the point at infinity, as no other does
    # This many blocks and phases are transformed at once.
    blocks: int
    phases: int
    column_parts: int  # tiles that share the same patches
    scratch: WinogradScratch
    runs: int  # the offset in scratch memory of an int64 for each piece


class Winograd1d(Algorithm):
    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv)
        format, self.taps = self.format, max(conv.kernel)
        self.side = 6 if self.taps == 3 else 4
        self.pieces = divide_up(self.taps - 1, PIECE_TAPS)
        self.has_last = self.taps == 3 or self.taps % PIECE_TAPS == 1
        self.panels = format.shared("winograd_1d", self._pack)
        self.plain = PlainConv.of(format, (self.taps, 1))
        self.epilogue = format.float_epilogue(np.arange(conv.filters))
        self._input_row_bytes = 4 * packing.round_up(conv.channels, conv.machine.lanes)
        self._output_row_bytes = 4 * self.panels.vectors * conv.machine.lanes

    def _pack(self) -> Panels:
        weights = self.format.filters().weights
        taps = weights.reshape(len(weights), self.taps, -1)
        packed = packing.pack_transformed(taps, self._transform(), self.format.machine)
        return self.format.panels(packed)

    def _transform(self) -> Array:
        """Return the matrix from the taps to each point's pieces."""
        points, taps = _FINITE_POINTS, np.arange(self.taps)
        divisors = (points[:, None] - points + np.eye(len(points))).prod(1)
        pieces = np.minimum(taps // PIECE_TAPS, self.pieces - 1)
        powers = points[:, None] ** (taps - PIECE_TAPS * pieces)
        matrix = np.zeros((len(points), self.pieces, self.taps))
        matrix[:, pieces, taps] = powers / divisors[:, None]
        last = [taps == self.taps - 1] * self.has_last
        return np.vstack([matrix.reshape(-1, self.taps), *last]).astype(np.float32)

    def _as_column(self, plan: Planner) -> Geometry | None:
        """Return the image as one column, unless its other axis is padded."""
        g = self.conv.geometry(plan, self.conv.channels)
        if g.kernel_width == 1:
            batch, pad, dilation = g.batch, g.pad_top * g.width, g.dilation_y * g.width
            sizes = g.height * g.width, g.out_height * g.width
            is_padded = g.out_width != g.width or g.pad_left
        else:
            batch, pad, dilation = g.batch * g.height, g.pad_left, g.dilation_x
            sizes = g.width, g.out_width
            is_padded = g.out_height != g.height or g.pad_top
        if is_padded:
            return None
        image, output = ((batch, size, 1, g.channels) for size in sizes)
        return Geometry.of(image, output, (self.taps, 1), dilations=(dilation, 1), pads=(pad, 0))

    def suits(self, plan: Planner) -> bool:
        g = self._as_column(plan)
        if g is None or "winograd_1d" in forced_names(plan.machine):
            return g is not None
        span = self.side * g.dilation_y * self.pieces
        return exceeds(g.out_height, FEWEST_1D_OUTPUTS, 2) and exceeds(g.out_height, span, 2)

    def add(self, plan: Planner, y: View, residual: View | None) -> None:
        g, x = self._as_column(plan), self.conv.dense_input(plan)
        assert g
        tiles, column_parts, blocks, phases = self._tiles(plan, g)
        scratch = ScratchLayout()
        inputs = (blocks + self.pieces - 1) * phases, self._input_row_bytes
        outputs = blocks * phases, self._output_row_bytes
        args = Winograd1dArgs(
            x=x,
            y=y,
            geometry=g,
            weights=self.panels,
            panel_rows=self.format.panel_rows(self.panels),
            epilogue=self.epilogue.adding(residual),
            plain=self.plain,
            side=self.side,
            pieces=self.pieces,
            has_last=self.has_last,
            blocks=blocks,
            phases=phases,
            column_parts=column_parts,
            runs=scratch.add(self.pieces, np.int64),
            scratch=reserve_planes(scratch, LINE_POINTS, inputs, outputs),
        )
        plan.step("winograd_1d_float32", args, tiles, scratch.size)

    def _tiles(self, plan: Planner, g: Geometry) -> tuple[int, int, int, int]:
        columns, lanes = self.conv.filters, plan.machine.lanes
        each = columns * self.pieces / (self.format.macs_a_lane * lanes)
        cycles = g.pixels * LINE_POINTS / self.side * g.channels * (each + 0.25)
        length = divide_up(g.out_height, self.side * g.dilation_y)
        return _divide(
            plan.tiling,
            plan.tiles(cycles, g.batch * length),
            g.batch,
            length,
            g.dilation_y,
            self.pieces,
            LINE_POINTS * (self._input_row_bytes + self._output_row_bytes),
            self.panels.data.array.nbytes,
            divide_up(columns, self.panels.vectors * lanes),
        )


@recorded
def _divide(
    tiling: Tiling,
    tiles: int,
    batch: int,
    length: int,
    dilation: int,
    pieces: int,
    patch_bytes: int,
    weight_bytes: int,
    panels: int,
) -> tuple[int, int, int, int]:
    """Return the tiles, how many share the same patches, and the blocks and phases to take."""
    threads, parts, patches = tiling.threads, 1, 24
    if weight_bytes > L2_BYTES // 2:  # they stream past, so take as many patches as stay in L2
        patches = max(L2_BYTES * 3 // 4 // patch_bytes, 36)
        if batch * length * dilation < patches * threads and tiles > 1:
            tiles = parts = min(threads, panels)
    # The pieces after a band's last block are transformed again for the next one.
    fewest = min(length, 4) if pieces > 1 else 1
    phases = min(dilation, max(patches // fewest, 16))
    blocks = max(divide_up(patches, phases), fewest)
    return tiles, parts, divide_up(length, divide_up(length, blocks)), phases

"""Float convolution of stride 1 along one axis, with fewer multiplications."""

import numpy as np

from ....network import Array
from ....network.tape import exceeds, recorded
from ...views import Sizes, View
from ..arguments.structs import Epilogue, Geometry, Panels, Struct
from ..formats import Format, packing
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .plain_conv import PlainConv
from .products import FAR_BYTES, Algorithm, Application, divide_up

_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_FEWEST_CHANNELS = 16
# With fewer outputs, the larger weights cost more than they save.
FEWEST_PIXELS = 48


class LineArgs(Struct):
    """The signal is an image of one column. A block is `side` outputs of each phase."""

    x: View
    y: View
    geometry: Geometry
    weights: Panels  # as [panel][point][piece][channel][column]
    plain: PlainConv  # for a patch that holds a NaN or an infinity
    epilogue: Epilogue
    side: int
    pieces: int
    has_last: bool  # the last piece has a tap for the point at infinity, as no other does
    # What is transformed at once:
    blocks: int
    phases: int
    column_parts: int


def is_line(kernel: Sizes, columns: int, channels: int) -> bool:
    return min(kernel) == 1 and max(kernel) >= 3 and min(columns, channels) >= _FEWEST_CHANNELS


class WinogradLine(Algorithm):
    def __init__(self, format: Format, kernel: Sizes) -> None:
        self.format, self.taps = format, max(kernel)
        self.side = 6 if self.taps == 3 else 4
        self.pieces = divide_up(self.taps - 1, 4)
        self.has_last = self.taps == 3 or self.taps % 4 == 1
        self.panels = format.shared("winograd_line", self._pack)
        self.plain = PlainConv.of(format, (self.taps, 1))
        self.columns, self.weight_bytes = self.panels.columns, self.panels.data.array.nbytes
        self.epilogue = format.float_epilogue(np.arange(self.columns))

    def _pack(self) -> Panels:
        weights = self.format.filters().weights
        taps = weights.reshape(len(weights), self.taps, -1)
        terms = np.matmul(self._transform(), taps).reshape(len(taps), -1)
        return self.format.panels(packing.pack_floats(terms, self.format.machine))

    def _transform(self) -> Array:
        """From the taps to each point's pieces."""
        spans = (_POINTS[:, None] - _POINTS + np.eye(len(_POINTS))).prod(1)
        taps = np.arange(self.taps)
        pieces = np.minimum(taps // 4, self.pieces - 1)
        matrix = np.zeros((len(_POINTS), self.pieces, self.taps))
        matrix[:, pieces, taps] = _POINTS[:, None] ** (taps - 4 * pieces) / spans[:, None]
        last = [taps == self.taps - 1] * self.has_last
        return np.vstack([matrix.reshape(-1, self.taps), *last]).astype(np.float32)

    def line(self, g: Geometry) -> Geometry | None:
        """The image as one column, if that pays. The other axis must have no padding."""
        if g.kernel_width == 1:
            batch, pad, step = g.batch, g.pad_top * g.width, g.dilation_y * g.width
            sizes, unpadded = (g.height * g.width, g.out_height * g.width), g.out_width == g.width
            unpadded = unpadded and not g.pad_left
        else:
            batch, pad, step = g.batch * g.height, g.pad_left, g.dilation_x
            sizes, unpadded = (g.width, g.out_width), g.out_height == g.height and not g.pad_top
        span = self.side * step * self.pieces
        if not (unpadded and exceeds(sizes[1], FEWEST_PIXELS, 2) and exceeds(sizes[1], span, 2)):
            return None
        image, output = ((batch, size, 1, g.channels) for size in sizes)
        return Geometry.of(image, output, (self.taps, 1), dilations=(step, 1), pads=(pad, 0))

    def cycles(self, geometry: Geometry) -> float:
        each = self.columns * self.pieces / (self.format.macs_a_lane * self.format.machine.lanes)
        return geometry.pixels * 8 / self.side * geometry.channels * (each + 0.25)

    def add(self, plan: Planner, application: Application, y: View, residual: View | None) -> None:
        g, x, machine = self.line(application.geometry), application.source, plan.machine
        assert g and isinstance(x, View)
        width, length = (
            self.panels.vectors * machine.lanes,
            divide_up(g.out_height, self.side * g.dilation_y),
        )
        depth, cycles = packing.round_up(g.channels, machine.lanes), self.cycles(g)
        tiles, parts, blocks, phases = _divide(
            plan.tiling, plan.tiles(cycles, g.batch * length), g.batch, length, g.dilation_y,
            self.pieces, 32 * (depth + width), self.weight_bytes, divide_up(self.columns, width),
        )  # fmt: skip
        args = LineArgs(
            x=x, y=y, geometry=g, weights=self.panels, epilogue=self.epilogue.adding(residual),
            plain=self.plain, side=self.side, pieces=self.pieces, has_last=self.has_last,
            blocks=blocks, phases=phases, column_parts=parts,
        )  # fmt: skip
        scratch = 32 * phases * ((blocks + self.pieces) * depth + blocks * width)
        plan.step("winograd_line", args, tiles, scratch + 8 * self.pieces + 1152)


@recorded
def _divide(
    tiling: Tiling,
    tiles: int,
    batch: int,
    length: int,
    step: int,
    pieces: int,
    patch_bytes: int,
    weight_bytes: int,
    panels: int,
) -> tuple[int, int, int, int]:
    """The tiles, how many of them share the same patches, and the blocks and phases to take."""
    threads, parts, patches = tiling.threads, 1, 24
    if weight_bytes > FAR_BYTES // 2:  # they stream past, so as many patches as stay in the cache
        patches = max(FAR_BYTES * 3 // 4 // patch_bytes, 36)
        if batch * length * step < patches * threads and tiles > 1:
            tiles = parts = min(threads, panels)
    # The pieces after a band's last block are transformed again for the next one.
    fewest = min(length, 4) if pieces > 1 else 1
    phases = min(step, max(patches // fewest, 16))
    blocks = max(divide_up(patches, phases), fewest)
    return tiles, parts, divide_up(length, divide_up(length, blocks)), phases

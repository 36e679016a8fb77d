"""Float 3x3 convolution of stride 1, with fewer multiplications."""

import numpy as np

from ....network.tape import recorded
from ...views import Sizes, View
from ..arguments import Epilogue, Geometry, Panels, Struct
from ..formats import Bfloats, Format, packing
from ..planner import Planner
from ..sharing import Sharing
from .plain_conv import PlainConv
from .products import FAR_BYTES, Algorithm, Application, divide_up


class WinogradArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    weights: Panels  # as [panel][position][channel][column]
    plain: PlainConv  # for a patch that holds a NaN or an infinity
    epilogue: Epilogue
    side: int  # of a patch of outputs: 2 or 4
    batch: int  # patches to transform at once
    column_parts: int
    in_bfloats: bool


def winograd_side(columns: int, channels: int, sizes: Sizes | None, in_bfloats: bool) -> int:
    """The side of the cheapest patch for an output of these sizes, or 0 for a direct product.

    A side of 4 would multiply the error of bfloat16 too much, so it stays in float32.
    """
    if channels < 8:
        return 0
    if sizes is None:
        return 4 if columns * channels <= 256 * 128 else 2

    def cycles(side: int) -> float:
        """For one channel and one column. Large weights come from memory, at 10 bytes a cycle."""
        speed = 2 if in_bfloats and side < 4 else 1
        if not side:
            return max(9 * sizes[0] * sizes[1] / 32, 9 * 0.4) / speed
        patches = divide_up(sizes[0], side) * divide_up(sizes[1], side)
        positions = (side + 2) ** 2
        transforms = patches * positions * 0.25 * (1 / channels + 1 / columns)
        return positions * max(patches / 32, 0.4) / speed + transforms

    return min((0, 2, 4), key=cycles)


class Winograd(Algorithm):
    def __init__(self, format: Format, side: int) -> None:
        def pack() -> Panels:
            weights = format.filters().weights
            return format.panels(packing.pack_winograd(weights, side, format.machine, in_bfloats))

        in_bfloats = self.in_bfloats = isinstance(format, Bfloats) and side == 2
        self.format, self.side, self.positions = format, side, (side + 2) ** 2
        self.panels = format.shared(("winograd", side), pack)
        self.plain = PlainConv.of(format, (3, 3))
        self.columns, self.weight_bytes = self.panels.columns, self.panels.data.array.nbytes
        self.epilogue = format.float_epilogue(np.arange(self.columns))

    def _patches(self, g: Geometry) -> int:
        return g.batch * divide_up(g.out_height, self.side) * divide_up(g.out_width, self.side)

    def cycles(self, geometry: Geometry) -> float:
        each = self.columns / (self.format.macs_a_lane * self.format.machine.lanes) + 0.25
        return self._patches(geometry) * self.positions * geometry.channels * each

    def add(self, plan: Planner, application: Application, y: View, residual: View | None) -> None:
        g, x, machine = application.geometry, application.source, plan.machine
        assert isinstance(x, View)
        patches, cycles = self._patches(g), self.cycles(g)
        width, tile_rows = (
            self.panels.vectors * machine.lanes,
            machine.float_rows[self.panels.vectors],
        )
        patch_bytes = 4 * self.positions * (packing.round_up(g.channels, machine.lanes) + width)
        tiles, parts, batch = _divide(
            plan.sharing, plan.tiles(cycles, patches // tile_rows), cycles, patches, patch_bytes,
            tile_rows, self.weight_bytes, divide_up(self.columns, width),
        )  # fmt: skip
        args = WinogradArgs(
            x=x, y=y, geometry=g, weights=self.panels, epilogue=self.epilogue.adding(residual),
            side=self.side, batch=batch, column_parts=parts, plain=self.plain,
            in_bfloats=self.in_bfloats,
        )  # fmt: skip
        rounded = 2 * tile_rows * (g.channels + 3) + 64
        plan.step("winograd", args, tiles, batch * patch_bytes + 128 * self.positions + rounded)


@recorded
def _divide(
    sharing: Sharing,
    tiles: int,
    cycles: float,
    patches: int,
    patch_bytes: int,
    tile_rows: int,
    weight_bytes: int,
    panels: int,
) -> tuple[int, int, int]:
    """The tiles, how many of them share the same patches, and the patches to transform at once."""
    # Weights that stay in the cache can be met often, by a few patches that stay nearer still.
    threads, parts, batch = sharing.threads, 1, tile_rows * (1 + (weight_bytes >= FAR_BYTES // 4))
    if weight_bytes > 3 * FAR_BYTES // 2:
        batch = max(FAR_BYTES * 3 // 2 // patch_bytes, 25)
        tiles = min(tiles, threads * sharing.slices(cycles, patches))
        if patches < 16 * threads + 8:
            tiles = parts = min(sharing.tiles(cycles, panels), threads)
    return tiles, parts, min(batch, patches)

"""3x3 convolution of stride 1, with fewer multiplications."""

from typing import ClassVar

import numpy as np

from ....network.tape import recorded
from ...views import Sizes, View
from ..arguments.structs import Epilogue, Geometry, Panels, Struct
from ..formats import Bfloats, Format, packing
from ..planning.planner import Planner
from ..planning.tiling import Tiling
from .plain_conv import PlainConv
from .products import FAR_BYTES, Algorithm, Application, divide_up


class WinogradArgs(Struct):
    x: View | None = None
    y: View | None = None
    geometry: Geometry | None = None
    weights: Panels  # as [panel][position][channel][column]
    epilogue: Epilogue
    side: int  # of a patch of outputs: 2 or 4
    batch: int = 0  # patches to transform at once
    column_parts: int = 0
    # For floats:
    plain: PlainConv | None = None  # for a patch that holds a NaN or an infinity
    in_bfloats: bool = False
    # For bytes:
    input_zero_point: int = 0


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
    """A subclass gives the kernel, and the arguments that depend on no plan."""

    kernel: ClassVar[str]
    element_bytes: ClassVar[int]  # of a transformed input

    def __init__(self, format: Format, args: WinogradArgs, tile_rows: tuple[int, ...]) -> None:
        self.format, self._args, self._tile_rows = format, args, tile_rows[args.weights.vectors]
        self.side, self.positions = args.side, (args.side + 2) ** 2
        self.columns, self.weight_bytes = args.weights.columns, args.weights.data.array.nbytes

    def _patches(self, g: Geometry) -> int:
        return g.batch * divide_up(g.out_height, self.side) * divide_up(g.out_width, self.side)

    def cycles(self, geometry: Geometry) -> float:
        each = self.columns / (self.format.macs_a_lane * self.format.machine.lanes) + 0.25
        return self._patches(geometry) * self.positions * geometry.channels * each

    def add(self, plan: Planner, application: Application, y: View, residual: View | None) -> None:
        g, x, lanes = application.geometry, application.source, plan.machine.lanes
        assert isinstance(x, View)
        patches, cycles, tile_rows = self._patches(g), self.cycles(g), self._tile_rows
        width = self._args.weights.vectors * lanes
        row_bytes = packing.round_up(g.channels * self.element_bytes, 4 * lanes) + 4 * width
        patch_bytes = self.positions * row_bytes
        tiles, parts, batch = _divide(
            plan.tiling, plan.tiles(cycles, patches // tile_rows), cycles, patches, patch_bytes,
            tile_rows, self.weight_bytes, divide_up(self.columns, width),
        )  # fmt: skip
        args = self._args.replace(x=x, y=y, geometry=g, batch=batch, column_parts=parts)
        args.epilogue = args.epilogue.adding(residual)
        rounded = 2 * tile_rows * (g.channels + 3) + 64
        plan.step(self.kernel, args, tiles, batch * patch_bytes + 128 * self.positions + rounded)


class FloatWinograd(Winograd):
    kernel, element_bytes = "winograd", 4

    def __init__(self, format: Format, side: int) -> None:
        def pack() -> Panels:
            weights = format.filters().weights
            return format.panels(packing.pack_winograd(weights, side, format.machine, in_bfloats))

        in_bfloats = isinstance(format, Bfloats) and side == 2
        panels = format.shared(("winograd", side), pack)
        args = WinogradArgs(
            weights=panels, epilogue=format.float_epilogue(np.arange(panels.columns)), side=side,
            plain=PlainConv.of(format, (3, 3)), in_bfloats=in_bfloats,
        )  # fmt: skip
        super().__init__(format, args, format.machine.float_rows)


@recorded
def _divide(
    tiling: Tiling,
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
    threads, parts, batch = tiling.threads, 1, tile_rows * (1 + (weight_bytes >= FAR_BYTES // 4))
    if weight_bytes > 3 * FAR_BYTES // 2:
        batch = max(FAR_BYTES * 3 // 2 // patch_bytes, 25)
        tiles = min(tiles, threads * tiling.slices(cycles, patches))
        if patches < 16 * threads + 8:
            tiles = parts = min(tiling.tiles(cycles, panels), threads)
    return tiles, parts, min(batch, patches)

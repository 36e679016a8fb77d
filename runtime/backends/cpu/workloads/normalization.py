"""Runs layer, RMS, instance and group normalization.

One kernel normalizes contiguous rows. Another normalizes groups of columns, so that a channels-last
image needs no transposition. Either applies the scale and the shift too, if they are the same for
every row.
"""

from math import prod

import numpy as np

from ....network import FLOAT32, Node, layers
from ....network.layers import Op
from ....network.tape import recorded, same, same_sizes
from ...views import Sizes, View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..formats.packing import round_up
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .products import divide_up
from .reduction import mixed_axes, moved_last

_MAX_BLOCK_COLUMNS = 512


class NormalizeArgs(Struct):
    """x is [rows, length] or, for the kernel that takes columns, [rows, length, columns].

    The statistics are taken along `length`, and over each `group` of adjacent columns.
    """

    x: View
    y: View
    scale: View | None
    shift: View | None
    has_scale: bool
    has_shift: bool
    center: bool
    rows: int = 0
    length: int = 0
    epsilon: float
    columns: int = 0
    group: int = 0
    block: int = 0  # The kernel takes this many columns at once.
    # These are the offsets of the arrays in scratch, which have an entry for each such column.
    means_offset: int = 0
    corrections_offset: int = 0
    factors_offset: int = 0
    totals_offset: int = 0


@recorded
def _block_width(columns: int, group: int, rows: int, threads: int) -> int:
    """Return a number of whole groups' columns that fits the cache and occupies every thread."""
    blocks = max(divide_up(columns, _MAX_BLOCK_COLUMNS), divide_up(threads, rows))
    return min(round_up(round_up(divide_up(columns, blocks), 16), group), columns)


@workload(layers.Normalize)
class NormalizeWorkload(Workload[layers.Normalize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.inputs, node.output))

    def plan(self, plan: Planner) -> None:
        x, axes = plan.real(self.x), mixed_axes(plan, self.node)
        # A leading axis of size 1 would make rows look like columns.
        while len(axes) > 1 and same(x.shape[axes[0]], 1):
            axes = axes[1:]
        factors = [plan.real(tensor) if tensor else None for tensor in map(self.node.input, (1, 2))]
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        between = [axis for axis in kept if axes and axis > axes[0]]
        adjacent = between and between == list(range(between[0], between[-1] + 1))
        if adjacent and x.is_dense and prod(x.shape[between[0] :]) >= self.machine.lanes:
            y, factors = self._by_columns(plan, x, axes[0], between, factors)
        else:
            y, factors = self._by_rows(plan, x, axes, factors)
        for op, factor in zip((Op.MUL, Op.ADD), factors, strict=False):
            y = apply(plan, layers.Binary(op), y, factor) if factor else y
        plan.store(self.y, y)

    def _by_rows(
        self, plan: Planner, x: View, axes: list[int], factors: list[View | None]
    ) -> tuple[View, list[View | None]]:
        """Normalize with the axes moved last, and return the factors that remain to apply too."""
        x, back = moved_last(plan, x, axes)
        y, row = plan.new(x.shape), x.shape[len(x.shape) - len(axes) :]
        fused = back == sorted(back) and _cover_a_row(factors, row)
        args = self._arguments(plan, x, y, factors if fused else [None, None])
        args.rows, args.length = x.size // prod(row), prod(row)
        plan.step("normalize", args, plan.tiles(0.5 * x.size, args.rows))
        return y.transposed(back), [] if fused else factors

    def _by_columns(
        self, plan: Planner, x: View, first: int, between: list[int], factors: list[View | None]
    ) -> tuple[View, list[View | None]]:
        """Normalize around the kept axes `between`, and return what `_by_rows` does."""
        y, row = plan.new(x.shape), x.shape[between[0] :]
        fused = _cover_a_row(factors, row)
        args = self._arguments(plan, x, y, factors if fused else [None, None])
        args.rows, args.length = prod(x.shape[:first]), prod(x.shape[first : between[0]])
        args.columns, args.group = prod(row), prod(row[len(between) :])
        args.block = _block_width(args.columns, args.group, args.rows, self.machine.threads)
        tiles = plan.tiles(0.5 * x.size, args.rows * divide_up(args.columns, args.block))
        scratch, width = ScratchLayout(), round_up(args.block, self.machine.lanes)
        args.means_offset = scratch.add(width, FLOAT32)
        args.corrections_offset = scratch.add(width, FLOAT32)
        args.factors_offset = scratch.add(width, FLOAT32)
        args.totals_offset = scratch.add(width, np.float64)
        plan.step("normalize_columns", args, tiles, scratch.size)
        return y, [] if fused else factors

    def _arguments(
        self, plan: Planner, x: View, y: View, factors: list[View | None]
    ) -> NormalizeArgs:
        scale, shift = (plan.dense(factor) if factor else None for factor in factors)
        return NormalizeArgs(
            x=x,
            y=y,
            scale=scale,
            shift=shift,
            has_scale=bool(scale),
            has_shift=bool(shift),
            center=self.layer.center,
            epsilon=self.layer.epsilon,
        )


def _cover_a_row(factors: list[View | None], row: Sizes) -> bool:
    """Return whether each factor is exactly one row, so that the kernel can apply it."""
    return all(
        same(f.size, prod(row)) and same_sizes(f.shape[-len(row) :], row) for f in factors if f
    )

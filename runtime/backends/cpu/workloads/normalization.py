"""Layer, instance and group normalization."""

from math import prod

from ....network import Node, layers
from ....network.layers import Op
from ....network.tape import recorded, same, same_sizes
from ...views import Sizes, View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..formats.packing import round_up
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .products import divide_up
from .reduction import mixed_axes, moved_last

_MOST_COLUMNS = 512


class NormalizeArgs(Struct):
    """Over each row of [rows, length], or each `group` of columns in [rows, length, columns]."""

    x: View
    y: View
    scale: View | None
    shift: View | None
    has_scale: bool
    has_shift: bool
    center: bool
    rows: int
    length: int
    epsilon: float
    columns: int = 0
    group: int = 0
    piece: int = 0  # the columns to take at once


@recorded
def _piece(columns: int, group: int, rows: int, threads: int) -> int:
    pieces = max(divide_up(columns, _MOST_COLUMNS), divide_up(threads, rows))
    return min(round_up(round_up(divide_up(columns, pieces), 16), group), columns)


@workload(layers.Normalize)
class NormalizeWorkload(Workload[layers.Normalize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.inputs, node.output))

    def plan(self, plan: Planner) -> None:
        x, axes = plan.real(self.x), mixed_axes(plan, self.node)
        while len(axes) > 1 and same(x.shape[axes[0]], 1):  # it would make rows look like columns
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
        """With the factors that it has not applied."""
        x, back = moved_last(plan, x, axes)
        y, row = plan.new(x.shape), x.shape[len(x.shape) - len(axes) :]
        fused = back == sorted(back) and _span(factors, row)
        args = self._arguments(plan, x, y, factors if fused else [None, None])
        args.rows, args.length = x.size // prod(row), prod(row)
        plan.step("normalize", args, plan.tiles(0.5 * x.size, args.rows))
        return y.transposed(back), [] if fused else factors

    def _by_columns(
        self, plan: Planner, x: View, first: int, between: list[int], factors: list[View | None]
    ) -> tuple[View, list[View | None]]:
        """As channels-last images have it."""
        y, row = plan.new(x.shape), x.shape[between[0] :]
        fused = _span(factors, row)
        args = self._arguments(plan, x, y, factors if fused else [None, None])
        args.rows, args.length = prod(x.shape[:first]), prod(x.shape[first : between[0]])
        args.columns, args.group = prod(row), prod(row[len(between) :])
        args.piece = _piece(args.columns, args.group, args.rows, self.machine.threads)
        tiles = plan.tiles(0.5 * x.size, args.rows * divide_up(args.columns, args.piece))
        plan.step("normalize_columns", args, tiles, 20 * round_up(args.piece, self.machine.lanes))
        return y, [] if fused else factors

    def _arguments(
        self, plan: Planner, x: View, y: View, factors: list[View | None]
    ) -> NormalizeArgs:
        scale, shift = (plan.dense(factor) if factor else None for factor in factors)
        return NormalizeArgs(
            x=x, y=y, scale=scale, shift=shift, has_scale=bool(scale), has_shift=bool(shift),
            center=self.layer.center, epsilon=self.layer.epsilon, rows=0, length=0,
        )  # fmt: skip


def _span(factors: list[View | None], row: Sizes) -> bool:
    """Whether they are the same for every row, so that the kernel can apply them."""
    return all(
        same(f.size, prod(row)) and same_sizes(f.shape[-len(row) :], row) for f in factors if f
    )

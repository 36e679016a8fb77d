"""Quantizes a product's input in each run."""

import numpy as np

from ....network import FLOAT32, Tensor, layers
from ...views import View
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .filters import span_of
from .packing import round_up

_UINT8 = np.dtype(np.uint8)
# Threads share a whole tensor in this many pieces.
_PIECES = 16


class RowQuantization(Struct):
    scale: float
    zero_point: Int32


class DynamicQuantizeArgs(Struct):
    """With `pieces`, there is one row, and `ranges` has each piece's least and greatest."""

    decode: bool  # y is float: the values that the codes stand for
    x: View
    y: View
    quantization: View
    ranges: View | None = None
    pieces: int = 0
    rows: int
    length: int


class BlockQuantization(Struct):
    scale: float
    start: Int32  # -8 times the sum of the codes


class BlockQuantizeArgs(Struct):
    """A row of y has signed codes, padded to `depth`, with the even ones of each eight first.
    Each block's BlockQuantization follows. One more has the row's zero point, times its scale, as
    its scale.
    """

    decode: bool
    by_row: bool  # or else each block has its own scale, and no zero point
    x: View
    y: View
    rows: int
    length: int
    depth: int
    span: int
    row_bytes: int


def add_codes(plan: Planner, x: View, by_row: bool, decode: bool = False) -> tuple[View, View]:
    """The codes, and a RowQuantization for each row or for the whole."""
    if (key := (x.key, by_row, decode)) not in plan.shared:
        x, rows = plan.dense(x), x.size // x.shape[-1] if by_row else 1
        y, scales = (
            plan.new(x.shape, FLOAT32 if decode else _UINT8),
            plan.new((rows,), dtype_of(RowQuantization)),
        )
        args = DynamicQuantizeArgs(
            decode=decode, x=x, y=y, quantization=scales, rows=rows, length=x.size // rows
        )
        if not by_row and plan.machine.threads > 1:
            args.ranges, args.pieces = plan.new((_PIECES, 2)), _PIECES
            plan.step("find_ranges", args, plan.tiles(0.15 * x.size, _PIECES))
        plan.step("quantize_dynamically", args, plan.tiles(0.3 * x.size, args.pieces or rows))
        plan.shared[key] = y, scales
    return plan.shared[key][0], plan.shared[key][1]


def add_blocks(plan: Planner, x: View, span: int, by_row: bool, decode: bool = False) -> View:
    """A matrix of the codes, or with `decode` the values that they stand for."""
    if (key := (x.key, span, by_row, decode)) not in plan.shared:
        length = int(x.shape[-1])
        rows, depth = x.size // length, round_up(length, 8)
        row_bytes = round_up(depth + 8 * (-(-length // span) + 1), 64)
        y = plan.new(x.shape) if decode else plan.new((rows, row_bytes), _UINT8).sliced(1, 0, depth)
        args = BlockQuantizeArgs(
            decode=decode, by_row=by_row, x=plan.dense(x), y=y, rows=rows, length=length,
            depth=depth, span=span, row_bytes=row_bytes,
        )  # fmt: skip
        plan.step("quantize_blocks", args, plan.tiles(0.6 * x.size, rows), row_bytes * decode)
        plan.shared[key] = y
    view: View = plan.shared[key]
    return view


def add_rounding(plan: Planner, x: View, mode: layers.Dynamic, weights: Tensor) -> View:
    """The real values of the codes, for weights that the byte kernels do not take."""
    if mode is layers.Dynamic.PER_BLOCK:
        return add_blocks(plan, x, span_of(weights), by_row=False, decode=True)
    return add_codes(plan, x, mode is layers.Dynamic.PER_ROW, decode=True)[0]

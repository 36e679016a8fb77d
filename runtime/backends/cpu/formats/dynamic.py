"""Dynamic quantization: the steps that quantize a GEMM's float input in each run.

Layers that read the same tensor share one such step. Where the weights do not suit an integer
kernel, the input is quantized and dequantized again, so that the layer rounds as the model says.
"""

import numpy as np

from ....network import FLOAT32, Tensor, layers
from ...views import View
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .filters import block_size_of
from .packing import CACHE_LINE, round_up

_UINT8 = np.dtype(np.uint8)
# Threads share a whole tensor in this many pieces.
_PIECES = 16


class RowQuantization(Struct):
    scale: float
    zero_point: Int32


class ValueRange(Struct):
    low: float
    high: float


class DynamicQuantizeArgs(Struct):
    """With `pieces`, there is one row, and `ranges` has a ValueRange for each piece of it."""

    dequantize: bool  # if set, y has the floats that the quantized values stand for
    x: View
    y: View
    quantization: View
    ranges: View | None = None
    pieces: int = 0
    rows: int
    length: int


class BlockQuantization(Struct):
    scale: float
    start: Int32  # the sum of the block's quantized values, times minus INT4_ZERO_POINT


class BlockQuantizeArgs(Struct):
    """A row of y has `padded_length` int8 values, with the even ones of each eight first.

    Each block's BlockQuantization follows. One more has the row's zero point, times its scale, as
    its scale.
    """

    dequantize: bool  # if set, such a row is made in scratch memory, and y has its floats
    by_row: bool  # or else each block has its own scale, and no zero point
    x: View
    y: View
    rows: int
    length: int
    padded_length: int
    block_size: int
    row_bytes: int


def add_dynamic_quantize(
    plan: Planner, x: View, by_row: bool, dequantize: bool = False
) -> tuple[View, View]:
    """Quantize to uint8. Return that, and a RowQuantization for each row or for the whole."""
    if (key := (x.key, by_row, dequantize)) not in plan.shared:
        x, rows = plan.dense(x), x.size // x.shape[-1] if by_row else 1
        y = plan.new(x.shape, FLOAT32 if dequantize else _UINT8)
        found = plan.new((rows,), dtype_of(RowQuantization))
        args = DynamicQuantizeArgs(
            dequantize=dequantize, x=x, y=y, quantization=found, rows=rows, length=x.size // rows
        )
        if not by_row and plan.machine.threads > 1:
            args.ranges, args.pieces = plan.new((_PIECES,), dtype_of(ValueRange)), _PIECES
            plan.step("find_ranges", args, plan.tiles(0.15 * x.size, _PIECES))
        plan.step("quantize_dynamically", args, plan.tiles(0.3 * x.size, args.pieces or rows))
        plan.shared[key] = y, found
    return plan.shared[key][0], plan.shared[key][1]


def add_block_quantize(
    plan: Planner, x: View, block_size: int, by_row: bool, dequantize: bool = False
) -> View:
    """Quantize to int8 for the int4 GEMM, and return rows as BlockQuantizeArgs describes."""
    if (key := (x.key, block_size, by_row, dequantize)) not in plan.shared:
        length = int(x.shape[-1])
        rows, padded_length = x.size // length, round_up(length, 8)
        trailer_bytes = (-(-length // block_size) + 1) * dtype_of(BlockQuantization).itemsize
        row_bytes = round_up(padded_length + trailer_bytes, CACHE_LINE)
        if dequantize:
            y = plan.new(x.shape)
        else:
            y = plan.new((rows, row_bytes), _UINT8).sliced(1, 0, padded_length)
        args = BlockQuantizeArgs(
            dequantize=dequantize,
            by_row=by_row,
            x=plan.dense(x),
            y=y,
            rows=rows,
            length=length,
            padded_length=padded_length,
            block_size=block_size,
            row_bytes=row_bytes,
        )
        plan.step("quantize_blocks", args, plan.tiles(0.6 * x.size, rows), row_bytes * dequantize)
        plan.shared[key] = y
    view: View = plan.shared[key]
    return view


def add_rounding(plan: Planner, x: View, mode: layers.Dynamic, weights: Tensor) -> View:
    """Quantize and dequantize the input, for weights that no integer kernel takes."""
    if mode is layers.Dynamic.PER_BLOCK:
        return add_block_quantize(plan, x, block_size_of(weights), by_row=False, dequantize=True)
    return add_dynamic_quantize(plan, x, mode is layers.Dynamic.PER_ROW, dequantize=True)[0]

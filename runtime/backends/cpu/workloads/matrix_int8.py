"""The matmul of two computed 8-bit tensors, as the attention of a quantized transformer has them.

It runs on the int8 microkernel of the convolutions, so neither side is dequantized.
"""

import numpy as np

from ....network import UNBOUNDED
from ....network.tape import maximum, recorded
from ...reference.integer import IntegerProduct
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import storage_zero_point
from ..arguments.structs import Int32, QuantizedRange, Struct
from ..formats.base import Microkernel, PanelLayout, row_copy_bytes
from ..formats.int8 import LONGEST_K
from ..formats.packing import panel_vectors, round_up
from ..planning.planner import Planner
from .matrix import (
    MatMulArgs,
    UnpackedMatMulWorkload,
    as_matrices,
    new_product,
    with_contiguous_rows,
)
from .products import L2_BYTES, divide_up

# With fewer columns most lanes would idle, and the float32 `gemv` is quicker.
_FEWEST_COLUMNS = 4
_panel_vectors = recorded(panel_vectors)


class Int8MatMulArgs(Struct):
    """The columns of all three matrices are contiguous. The zero points are in storage form."""

    matrices: MatMulArgs
    a_zero_point: Int32
    b_zero_point: Int32
    scale: float
    quantized: QuantizedRange
    layout: PanelLayout
    copies: int  # the byte offset of the widened rows, which follow the panel


class Int8MatMulWorkload(UnpackedMatMulWorkload):
    def plan(self, plan: Planner) -> None:
        a, b = as_matrices(plan, *map(plan.view, self.node.operands))
        if b.shape[-2] > LONGEST_K or b.shape[-1] < _FEWEST_COLUMNS:
            return super().plan(plan)
        y = new_product(plan, a, b, self.y.dtype)
        self._multiply(plan, y, _overreadable(plan, a), with_contiguous_rows(plan, b))
        return plan.store(self.y, plan.reshape(y, plan.shape(self.y)))

    def _multiply(self, plan: Planner, y: View, a: View, b: View) -> None:
        machine, (k, columns), scratch = self.machine, b.shape[-2:], ScratchLayout()
        vectors = _panel_vectors(columns, machine.lanes, machine.byte_rows)
        # Each column of a panel has this many bytes. They are int16 where the rows are widened too.
        column_bytes = round_up(k, max(machine.byte_terms, 4)) * (1 + machine.wide_weights)
        run_bytes = column_bytes if machine.wide_weights else 0
        scratch.add(column_bytes * vectors * machine.lanes, np.uint8)
        product = IntegerProduct.of(self.node)
        assert product
        args = Int8MatMulArgs(
            matrices=MatMulArgs.of(y, a, b, band=maximum(L2_BYTES // k, 96), vectors=vectors),
            a_zero_point=storage_zero_point(self.node.operands[0]),
            b_zero_point=storage_zero_point(self.node.operands[1]),
            scale=float(product.multiplier),
            quantized=QuantizedRange.of(self.y, UNBOUNDED),
            layout=PanelLayout(
                microkernel=Microkernel.INT8, panel_rows=column_bytes // 4, copy_run_bytes=run_bytes
            ),
            copies=scratch.add(
                row_copy_bytes(max(machine.byte_rows), run_bytes, machine), np.uint8
            ),
        )
        tiles = plan.tiles(y.size * k / 64, divide_up(y.size // columns, 32))
        plan.step("matmul_int8", args, tiles, scratch.size)


def _overreadable(plan: Planner, a: View) -> View:
    """Return the rows where the microkernel may read a little past their end."""
    a = with_contiguous_rows(plan, a)
    if a.buffer.external:
        given, a = a, plan.new(a.shape, a.dtype)
        plan.copy(given, a)
    a.buffer.overread = True
    return a

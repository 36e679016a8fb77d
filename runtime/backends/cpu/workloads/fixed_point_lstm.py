"""The 8-bit LSTM."""

from typing import Any

import numpy as np

from ....memory.store import Blob
from ....network import Array, Node
from ....network.layers.integer_lstm import IntegerLstm
from ...reference import fixed_point
from ...reference.integer_lstm import Cell
from ...views import View
from ..arguments.storage import storage_zero_point
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload
from .recurrent import spans


class Multiplier(Struct):
    """fraction * 2^(shift - 31)"""

    fraction: Int32
    shift: Int32


class FixedPointLstmArgs(Struct):
    """The biases allow for the zero points, and the tables have an entry for each 16-bit code,
    taken as unsigned. The states hold the first ones at the start.
    """

    x: View | None = None
    sequence: View | None = None
    hidden: View | None = None
    cell: View | None = None
    weights: Blob[np.int8]
    recurrent: Blob[np.int8]
    bias: Blob[np.int32]
    recurrent_bias: Blob[np.int32]
    from_x: Blob[Multiplier]  # for each gate's sum
    from_hidden: Blob[Multiplier]
    sigmoid: Blob[np.int16]
    tanh: Blob[np.int16]
    cell_tanh: Blob[np.int16]
    to_hidden: Multiplier
    steps: int = 0
    batch: int = 0
    features: int = 0
    units: int = 0
    cell_shift: Int32
    cell_limit: Int32
    hidden_zero_point: Int32
    reverse: bool
    coupled: bool
    outputs: int = 0
    peepholes: Blob[np.int32] | None = None
    from_cell: Blob[Multiplier] | None = None
    norms: Blob[np.int32] | None = None
    norm_bias: Blob[np.int32] | None = None
    from_norm: Blob[Multiplier] | None = None
    least_variances: Blob[np.int32] | None = None
    projection: Blob[np.int8] | None = None
    projection_bias: Blob[np.int32] | None = None
    projected: Multiplier | None = None
    output_zero_point: Int32 = 0
    output_limit: Int32 = 0


@workload(IntegerLstm)
class FixedPointLstmWorkload(Workload[IntegerLstm]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, IntegerLstm)
        if node.inputs[5] or any(
            t and t.value is None for t in (*node.inputs[1:4], *node.inputs[7:])
        ):
            return "it needs constant weights, and sequences of one length"
        x, weights, recurrent, _, hidden, _, cell, _, _, projection, _ = node.inputs
        *results, last_cell = node.outputs
        narrow = {t.dtype.name for t in (x, weights, recurrent, hidden, projection, *results) if t}
        if narrow != {"int8"} or {t.dtype.name for t in (cell, last_cell) if t} != {"int16"}:
            return "it needs int8 data and an int16 cell"
        longest = max(max(np.asarray(matrix.value).shape) for matrix in node.operands[1:3])
        return None if longest < 2**15 else "the cell is too large"

    def prepare(self) -> None:
        (self.hidden, self.cell), x = filter(None, self.node.inputs[4:7:2]), self.x
        hidden, bias, (peepholes, norms, projection, shift) = (
            self.hidden,
            self.node.input(3),
            self.node.inputs[7:],
        )
        weights, recurrent = (np.asarray(tensor.value) for tensor in self.node.operands[1:3])
        cell, start = (
            Cell(self.node, self.layer),
            np.asarray(bias.value if bias and not norms else 0),
        )

        def block(array: Array, dtype: type) -> Blob[Any]:
            return self.store.pack(np.ascontiguousarray(array, dtype))

        def multipliers(multiplier: Any, count: int = len(weights)) -> Blob[Multiplier]:
            pairs = np.empty(count, dtype_of(Multiplier))
            pairs["fraction"], pairs["shift"] = multiplier
            return self.store.pack(pairs)

        sigmoid, tanh, cell_tanh = (block(table, np.int16) for table in cell.tables())
        fraction, places = map(int, cell.to_hidden)
        self.args = FixedPointLstmArgs(
            weights=block(weights, np.int8), recurrent=block(recurrent, np.int8),
            bias=block(start - storage_zero_point(x) * weights.sum(1, np.int64), np.int32),
            recurrent_bias=block(
                -storage_zero_point(hidden) * recurrent.sum(1, np.int64), np.int32),
            from_x=multipliers(cell.from_x), from_hidden=multipliers(cell.from_hidden),
            sigmoid=sigmoid, tanh=tanh, cell_tanh=cell_tanh, reverse=self.layer.reverse,
            to_hidden=Multiplier(fraction=fraction, shift=places), cell_limit=cell.cell_limit,
            cell_shift=30 + cell.cell_exponent, hidden_zero_point=int(cell.inner_zero),
            coupled=self.layer.coupled,
        )  # fmt: skip
        args = self.args
        if peepholes:
            args.peepholes = block(np.asarray(peepholes.value), np.int32)
            args.from_cell = multipliers(zip(*cell.from_cell, strict=True), 3)
        if norms:
            scales, shifts = (
                cell.norm_scales,
                np.broadcast_to(np.asarray(bias.value if bias else 0), len(weights)),
            )
            args.norms, args.norm_bias = (
                block(np.asarray(norms.value), np.int32),
                block(shifts, np.int32),
            )
            args.from_norm = multipliers(fixed_point.QuantizedMultiplier.of(scales * 2**12), 4)
            args.least_variances = block(np.clip(10000 * scales, 1, 2**31 - 128), np.int32)
        if projection:
            matrix, (fraction, places) = np.asarray(projection.value), map(int, cell.projected)
            start = np.asarray(shift.value if shift else 0) - (cell.inner_zero + 128) * matrix.sum(
                1, np.int64
            )
            args.projection, args.projection_bias = block(matrix, np.int8), block(start, np.int32)
            args.projected, args.output_limit = (
                Multiplier(fraction=fraction, shift=places),
                cell.output_limit,
            )
            args.output_zero_point = storage_zero_point(hidden) - 128

    def plan(self, plan: Planner) -> None:
        x = plan.dense(plan.view(self.x))
        sequence, hidden, cell = map(plan.output, self.node.outputs)
        plan.copy(plan.view(self.hidden), hidden)
        plan.copy(plan.view(self.cell), cell)
        (steps, batch, features), units = x.shape, cell.shape[1]
        args = self.args.replace(
            hidden=hidden, cell=cell, features=features, units=units, outputs=hidden.shape[1]
        )
        for start, count in spans(
            plan, sequence.size * (features + units + 100), steps, args.reverse
        ):
            args.x = x.sliced(0, start, count)
            args.sequence = sequence.sliced(0, start, count)
            args.steps, args.batch = count, batch
            tiles = plan.tiles(args.sequence.size * 100, batch)
            plan.step("fixed_point_lstm", args, tiles, 9 * units)

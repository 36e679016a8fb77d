"""Runs TFLite's fully quantized LSTM, with 8-bit data and a 16-bit cell.

It must match LiteRT's fixed-point arithmetic bit for bit. So the multipliers and the activation
tables come from the reference backend's `Cell`, and the zero points are folded into the biases at
load.
"""

from typing import Any

import numpy as np

from ....memory.store import Blob
from ....network import Array, Node, Tensor
from ....network.layers.integer_lstm import IntegerLstm
from ...reference import fixed_point
from ...reference.integer_lstm import Cell
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import storage_zero_point
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload
from .recurrent import time_spans


class Multiplier(Struct):
    """A multiplier stands for the real number fraction * 2^(shift - 31)."""

    fraction: Int32
    shift: Int32


class FixedPointLstmArgs(Struct):
    """`hidden` and `cell` hold the initial states, and the kernel updates them in place.

    The biases allow for the zero points. Each activation table has an entry for every int16 value,
    at that value's bits taken as unsigned.
    """

    x: View | None = None
    sequence: View | None = None
    hidden: View | None = None
    cell: View | None = None
    weights: Blob[np.int8]
    recurrent: Blob[np.int8]
    bias: Blob[np.int32]
    recurrent_bias: Blob[np.int32]
    from_x: Blob[Multiplier]  # Each row of the gates has one.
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
    # These are the offsets of the arrays in scratch.
    gates_offset: int = 0
    unprojected_offset: int = 0


def _multiplier(pair: Any) -> Multiplier:
    fraction, shift = map(int, pair)
    return Multiplier(fraction=fraction, shift=shift)


def _value_or_zero(tensor: Tensor | None) -> Array:
    return np.asarray(tensor.value if tensor else 0)


@workload(IntegerLstm)
class FixedPointLstmWorkload(Workload[IntegerLstm]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, IntegerLstm)
        parameters = filter(None, (*node.inputs[1:4], *node.inputs[7:]))
        if node.inputs[5] or any(tensor.value is None for tensor in parameters):
            return "it needs constant weights, and sequences of one length"
        x, weights, recurrent, _, hidden, _, cell, _, _, projection, _ = node.inputs
        *results, last_cell = node.outputs
        narrow = {t.dtype.name for t in (x, weights, recurrent, hidden, projection, *results) if t}
        if narrow != {"int8"} or {t.dtype.name for t in (cell, last_cell) if t} != {"int16"}:
            return "it needs int8 data and an int16 cell"
        longest = max(max(matrix.array.shape) for matrix in node.operands[1:3])
        return None if longest < 2**15 else "the cell is too large"

    def prepare(self) -> None:
        _, _, _, bias, hidden, _, cell, peepholes, norms, projection, _ = self.node.inputs
        assert hidden and cell
        self.hidden, self.cell = hidden, cell
        scales = Cell(self.node, self.layer)
        # With layer normalization, the bias is added after it instead.
        self.args = self._gate_arguments(scales, None if norms else bias)
        if peepholes:
            self.args.peepholes = self._pack(peepholes.array, np.int32)
            self.args.from_cell = self._pack_multipliers(zip(*scales.from_cell, strict=True), 3)
        if norms:
            self._add_layer_norm(scales, norms, bias)
        if projection:
            self._add_projection(scales, projection, self.node.inputs[10])

    def _pack(self, array: Array, dtype: type) -> Blob[Any]:
        return self.store.pack(np.ascontiguousarray(array, dtype))

    def _pack_multipliers(self, fractions_and_shifts: Any, count: int) -> Blob[Multiplier]:
        pairs = np.empty(count, dtype_of(Multiplier))
        pairs["fraction"], pairs["shift"] = fractions_and_shifts
        return self.store.pack(pairs)

    def _pack_bias(self, bias: Tensor | None, matrix: Array, zero_point: int) -> Blob[np.int32]:
        """Pack a matrix's bias, less what its input's zero point adds to each row's sum."""
        return self._pack(_value_or_zero(bias) - zero_point * matrix.sum(1, np.int64), np.int32)

    def _gate_arguments(self, scales: Cell, bias: Tensor | None) -> FixedPointLstmArgs:
        weights, recurrent = (tensor.array for tensor in self.node.operands[1:3])
        sigmoid, tanh, cell_tanh = (self._pack(table, np.int16) for table in scales.tables())
        return FixedPointLstmArgs(
            weights=self._pack(weights, np.int8),
            recurrent=self._pack(recurrent, np.int8),
            bias=self._pack_bias(bias, weights, storage_zero_point(self.x)),
            recurrent_bias=self._pack_bias(None, recurrent, storage_zero_point(self.hidden)),
            from_x=self._pack_multipliers(scales.from_x, len(weights)),
            from_hidden=self._pack_multipliers(scales.from_hidden, len(weights)),
            sigmoid=sigmoid,
            tanh=tanh,
            cell_tanh=cell_tanh,
            to_hidden=_multiplier(scales.to_hidden),
            cell_shift=30 + scales.cell_exponent,
            cell_limit=scales.cell_limit,
            hidden_zero_point=int(scales.inner_zero),
            reverse=self.layer.reverse,
            coupled=self.layer.coupled,
        )

    def _add_layer_norm(self, scales: Cell, norms: Tensor, bias: Tensor | None) -> None:
        args, rows = self.args, self.node.operands[1].static_size(0)
        args.norms = self._pack(norms.array, np.int32)
        args.norm_bias = self._pack(np.broadcast_to(_value_or_zero(bias), rows), np.int32)
        from_norm = fixed_point.QuantizedMultiplier.of(scales.norm_scales * 2**12)
        args.from_norm = self._pack_multipliers(from_norm, 4)
        least_variances = np.clip(10000 * scales.norm_scales, 1, 2**31 - 128)
        args.least_variances = self._pack(least_variances, np.int32)

    def _add_projection(self, scales: Cell, projection: Tensor, bias: Tensor | None) -> None:
        args, matrix = self.args, projection.array
        args.projection = self._pack(matrix, np.int8)
        args.projection_bias = self._pack_bias(bias, matrix, scales.inner_zero + 128)
        args.projected = _multiplier(scales.projected)
        args.output_limit = scales.output_limit
        args.output_zero_point = storage_zero_point(self.hidden) - 128

    def plan(self, plan: Planner) -> None:
        x = plan.dense(plan.view(self.x))
        sequence, hidden, cell = map(plan.output, self.node.outputs)
        plan.copy(plan.view(self.hidden), hidden)
        plan.copy(plan.view(self.cell), cell)
        (steps, batch, features), units = x.shape, cell.shape[1]
        args = self.args.replace(
            hidden=hidden, cell=cell, features=features, units=units, outputs=hidden.shape[1]
        )
        scratch = ScratchLayout()
        args.gates_offset = scratch.add(4 * units, np.int16)
        args.unprojected_offset = scratch.add(units, np.uint8)
        cycles = sequence.size * (features + units + 100)
        for start, count in time_spans(plan, cycles, steps, args.reverse):
            args.x = x.sliced(0, start, count)
            args.sequence = sequence.sliced(0, start, count)
            args.steps, args.batch = count, batch
            tiles = plan.tiles(args.sequence.size * 100, batch)
            plan.step("fixed_point_lstm", args, tiles, scratch.size)

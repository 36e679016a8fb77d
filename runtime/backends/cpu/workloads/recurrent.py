"""LSTM and GRU."""

from typing import Any

import numpy as np

from ....memory.store import Block
from ....network import FLOAT32, Array, Node, Tensor, TensorInfo, layers
from ....network.layers.fused import FusedProduct
from ....network.layers.integer_lstm import IntegerLstm
from ...element_types import type_refusal
from ...reference.integer_lstm import Cell
from ...views import View
from ..arguments import Int32, Panels, Struct
from ..executor import dtype_of
from ..formats import Floats, packing
from ..held import float_refusal, held_zero_point
from ..planner import Planner
from .base import Workload, workload
from .direct import Direct
from .products import divide_up

_NO_EXTRAS = "it has no kernel for coupled gates, peepholes, layer norm or projection"


class RecurrentArgs(Struct):
    """`fed` is the input's share of every gate, as [steps, batch, gates * units]. The last states
    hold the first ones when the kernel starts.
    """

    fed: View
    sequence: View
    hidden: View
    cell: View
    weights: Panels
    candidate_weights: Panels
    candidate_bias: Block[np.float32]
    steps: int
    batch: int
    units: int
    reverse: bool
    reset_after: bool
    cell_clip: float


class Multiplier(Struct):
    """fraction * 2^(shift - 31)"""

    fraction: Int32
    shift: Int32


class FixedPointLstmArgs(Struct):
    """The plain cell of IntegerLstm. The biases allow for the zero points, and the tables have an
    entry for each 16-bit code, taken as unsigned. The states hold the first ones at the start.
    """

    x: View | None = None
    sequence: View | None = None
    hidden: View | None = None
    cell: View | None = None
    weights: Block[np.int8]
    recurrent: Block[np.int8]
    bias: Block[np.int32]
    recurrent_bias: Block[np.int32]
    from_x: Block[Multiplier]  # for each gate's sum
    from_hidden: Block[Multiplier]
    sigmoid: Block[np.int16]
    tanh: Block[np.int16]
    cell_tanh: Block[np.int16]
    to_hidden: Multiplier
    steps: int = 0
    batch: int = 0
    features: int = 0
    units: int = 0
    cell_shift: Int32
    cell_limit: Int32
    hidden_zero_point: Int32
    reverse: bool


def _spans(plan: Planner, cycles: float, steps: int, reverse: bool) -> list[range]:
    """A long sequence takes several of the plan's steps, so that it can be interrupted."""
    length = divide_up(steps, plan.slices(cycles, steps))
    spans = [range(start, min(start + length, steps)) for start in range(0, steps, length)]
    return spans[::-1] if reverse else spans


@workload(layers.Lstm, layers.Gru)
class Recurrent(Workload[layers.Lstm | layers.Gru]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer = node.layer
        assert isinstance(layer, layers.Lstm | layers.Gru)
        if layer.activations != type(layer).activations or layer.gate_clip != np.inf:
            return "it has kernels only for the usual activations, without clipped gates"
        if node.input(5):
            return "it has no kernel for sequences of unequal lengths"
        if isinstance(layer, layers.Lstm) and (layer.coupled or any(node.inputs[7:])):
            return _NO_EXTRAS
        places = [1, 2, 3] if isinstance(layer, layers.Lstm) else [1, 2, 3, 6]
        constants = list(filter(None, map(node.input, places)))
        if any(tensor.value is None or not tensor.value.size for tensor in constants):
            return "it needs constant weights and bias"
        computed = (t for t in (*node.operands, *node.outputs) if t not in constants)
        unfit = [tensor for tensor in computed if not tensor.is_float32]
        return type_refusal(unfit[0]) if unfit else float_refusal(constants)

    def prepare(self) -> None:
        node, (x, weights, recurrent, *_) = self.node, self.node.operands
        fed = Tensor(TensorInfo(FLOAT32, None))
        feed = Node(layers.FullyConnected(), [x, weights, node.input(3)], [fed])
        floats = Floats(FusedProduct.of(feed), self.machine, self.store)
        self.feed = Direct(floats, floats.matrix())
        self.is_lstm = isinstance(self.layer, layers.Lstm)
        self.units = self.feed.columns // self.layer.gates

        def pack() -> list[Panels]:
            parts = np.split(recurrent.real_value(), [] if self.is_lstm else [2 * self.units])
            panels = [floats.panels(packing.pack_floats(part, self.machine)) for part in parts]
            return [one.replace(block=one.columns) for one in panels]

        self.panels = self.store.derive(recurrent, (self.layer.kind, self.machine.isa), pack)
        extra = None if self.is_lstm else node.input(6)
        candidate_bias = extra.real_value() if extra else 0
        self.candidate_bias = floats.by_column(candidate_bias, np.arange(self.units))

    def plan(self, plan: Planner) -> None:
        node, layer, (steps, batch, features) = self.node, self.layer, plan.shape(self.x)
        x = plan.reshape(plan.dense(plan.view(self.x)), (steps * batch, features))
        fed = plan.new((steps * batch, self.feed.columns))
        self.feed.add_rows(plan, x, fed, None)
        fed = plan.reshape(fed, (steps, batch, self.feed.columns))
        sequence, *states = map(plan.output, node.outputs)
        for state, first in zip(states, (node.input(4), node.input(6)), strict=False):
            plan.copy(plan.view(first) if first else plan.constant(np.zeros((), FLOAT32)), state)
        for span in _spans(plan, fed.size * self.units / 4, steps, layer.reverse):
            args = RecurrentArgs(
                fed=fed.sliced(0, span), sequence=sequence.sliced(0, span), hidden=states[0],
                cell=states[-1], weights=self.panels[0], candidate_weights=self.panels[-1],
                candidate_bias=self.candidate_bias, steps=len(span), batch=batch, units=self.units,
                reset_after=isinstance(layer, layers.Gru) and layer.reset_after,
                reverse=layer.reverse,
                cell_clip=layer.cell_clip if isinstance(layer, layers.Lstm) else 0,
            )  # fmt: skip
            tiles = plan.tiles(args.fed.size * self.units / 24, batch // 4)
            plan.step("lstm" if self.is_lstm else "gru", args, tiles, 16 * batch * self.units)


@workload(IntegerLstm)
class FixedPointLstm(Workload[IntegerLstm]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, IntegerLstm)
        if node.layer.coupled or any(node.inputs[7:]) or node.inputs[5]:
            return _NO_EXTRAS
        if any(tensor and tensor.value is None for tensor in node.inputs[1:4]):
            return "it needs constant weights and bias"
        x, weights, recurrent, *_, hidden, cell = node.operands
        *results, last_cell = node.outputs
        narrow = {tensor.dtype.name for tensor in (x, weights, recurrent, hidden, *results)}
        if narrow != {"int8"} or {cell.dtype.name, last_cell.dtype.name} != {"int16"}:
            return "it needs int8 data and an int16 cell"
        longest = max(max(np.asarray(matrix.value).shape) for matrix in (weights, recurrent))
        return None if longest < 2**15 else "the cell is too large"

    def prepare(self) -> None:
        (x, *_, hidden, _), bias = self.node.operands, self.node.input(3)
        weights, recurrent = (np.asarray(tensor.value) for tensor in self.node.operands[1:3])
        cell, start = Cell(self.node, self.layer), np.asarray(bias.value if bias else 0)

        def block(array: Array, dtype: type) -> Block[Any]:
            return self.store.pack(np.ascontiguousarray(array, dtype))

        def multipliers(multiplier: Any) -> Block[Multiplier]:
            pairs = np.empty(len(weights), dtype_of(Multiplier))
            pairs["fraction"], pairs["shift"] = multiplier
            return self.store.pack(pairs)

        sigmoid, tanh, cell_tanh = (block(table, np.int16) for table in cell.tables())
        fraction, shift = map(int, cell.to_hidden)
        self.args = FixedPointLstmArgs(
            weights=block(weights, np.int8), recurrent=block(recurrent, np.int8),
            bias=block(start - held_zero_point(x) * weights.sum(1, np.int64), np.int32),
            recurrent_bias=block(-held_zero_point(hidden) * recurrent.sum(1, np.int64), np.int32),
            from_x=multipliers(cell.from_x), from_hidden=multipliers(cell.from_hidden),
            sigmoid=sigmoid, tanh=tanh, cell_tanh=cell_tanh, reverse=self.layer.reverse,
            to_hidden=Multiplier(fraction=fraction, shift=shift), cell_limit=cell.cell_limit,
            cell_shift=30 + cell.cell_exponent, hidden_zero_point=int(self.layer.hidden.zero_point),
        )  # fmt: skip

    def plan(self, plan: Planner) -> None:
        x = plan.dense(plan.view(self.x))
        sequence, hidden, cell = map(plan.output, self.node.outputs)
        plan.copy(plan.view(self.node.operands[-2]), hidden)
        plan.copy(plan.view(self.node.operands[-1]), cell)
        (steps, batch, features), units = x.shape, hidden.shape[1]
        args = self.args.replace(hidden=hidden, cell=cell, features=features, units=units)
        for span in _spans(plan, sequence.size * (features + units + 100), steps, args.reverse):
            args.x = x.sliced(0, span)
            args.sequence = sequence.sliced(0, span)
            args.steps, args.batch = len(span), batch
            tiles = plan.tiles(args.sequence.size * 100, batch)
            plan.step("fixed_point_lstm", args, tiles, 8 * units)

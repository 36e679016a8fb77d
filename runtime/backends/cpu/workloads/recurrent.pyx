"""LSTM and GRU."""

import numpy as np

from ....network import FLOAT32, layers
from ...reference.integer_lstm import Cell
from .. import packing
from ..filters import Arithmetic, Filters
from ..held import held_zero_point, is_float, float_refusal, type_refusal
from .base import Workload
from .direct import Direct

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from ..args cimport FixedPointLstmArgs, Multiplier, Panels, RecurrentArgs
from ..planner cimport Planner, address

_INT16 = np.dtype(np.int16)


cdef Panels _panels(packed) except *:
    return Panels(address(packed.data), packed.columns, packed.vectors, packed.columns)


def _spans(Planner plan, double cycles, int64_t steps, bint reverse):
    """A long sequence takes several of the plan's steps, so that it can be interrupted."""
    length = -(-steps // plan.slices(cycles, steps))
    spans = [range(start, min(start + length, steps)) for start in range(0, steps, length)]
    return spans[::-1] if reverse else spans


class Recurrent(Workload):
    @staticmethod
    def refusal(node):
        layer, is_lstm = node.layer, isinstance(node.layer, layers.Lstm)
        if layer.activations != type(layer).activations or layer.gate_clip != np.inf:
            return "it has kernels only for the usual activations, without clipped gates"
        if node.input(5):
            return "it has no kernel for sequences of unequal lengths"
        if is_lstm and (layer.coupled or any(node.inputs[7:])):
            return "it has no kernel for coupled gates, peepholes, layer norm or projection"
        constants = [
            tensor for tensor in map(node.input, [1, 2, 3] if is_lstm else [1, 2, 3, 6]) if tensor
        ]
        if any([tensor.value is None or not tensor.value.size for tensor in constants]):
            return "it needs constant weights and bias"
        others = [tensor for tensor in (*node.operands, *node.outputs) if tensor not in constants]
        unfit = [tensor for tensor in others if not is_float(tensor)]
        return type_refusal(unfit[0]) if unfit else float_refusal(constants)

    def prepare(self):
        node, machine = self.node, self.machine
        weights, recurrent = node.inputs[1].real_value(), node.inputs[2].real_value()
        self.is_lstm, self.units = isinstance(self.layer, layers.Lstm), recurrent.shape[1]
        bias = node.inputs[3].real_value() if node.input(3) else np.zeros(len(weights))
        self.feed = Direct(Filters(Arithmetic.FLOAT, weights, bias).as_image(), None, machine)
        parts = [recurrent] if self.is_lstm else np.split(recurrent, [2 * self.units])
        self.packed = [packing.pack_floats(part, machine) for part in parts]
        extra = node.inputs[6].real_value() if node.input(6) and not self.is_lstm else 0
        self.candidate_bias = packing.per_column(extra, self.units, np.float32)
        self.weight_bytes = self.feed.weight_bytes + sum([part.data.nbytes for part in self.packed])

    def plan(self, Planner plan):
        node = self.node
        steps, batch, features = plan.shape(self.x)
        fed = plan.new((steps * batch, self.feed.columns), FLOAT32)
        self.feed.add_rows(
            plan, plan.dense(plan.view(self.x)).reshaped((steps * batch, features)), fed
        )
        sequence, *states = [plan.output(tensor) for tensor in node.outputs]
        for state, first in zip(states, (node.input(4), node.input(6))):
            plan.copy(plan.view(first) if first else plan.constant(np.zeros((), np.float32)), state)
        fed = fed.reshaped((steps, batch, self.feed.columns))
        for span in _spans(plan, fed.size * self.units / 4, steps, self.layer.reverse):
            self.add_scan(plan, fed.sliced(0, span), sequence.sliced(0, span), states)

    def add_scan(self, Planner plan, fed, sequence, states):
        steps, batch, _ = fed.shape
        kernel = "lstm" if self.is_lstm else "gru"
        tiles = plan.tiles(fed.size * self.units / 24, batch // 4)
        cdef RecurrentArgs* args = <RecurrentArgs*>plan.step(kernel, sizeof(RecurrentArgs), tiles)
        args.fed, args.sequence = plan.ref(fed), plan.ref(sequence)
        args.hidden, args.cell = plan.ref(states[0]), plan.ref(states[-1])
        args.weights, args.candidate_weights = _panels(self.packed[0]), _panels(self.packed[-1])
        args.candidate_bias = <float*>address(self.candidate_bias)
        args.steps, args.batch, args.units = steps, batch, self.units
        args.reverse = self.layer.reverse
        if self.is_lstm:
            args.cell_clip = self.layer.cell_clip
        else:
            args.reset_after = self.layer.reset_after
        plan.need_scratch(16 * batch * self.units)


def _multipliers(multiplier, count):
    pairs = np.empty((count, 2), np.int32)
    pairs[:, 0], pairs[:, 1] = multiplier
    return pairs


class FixedPointLstm(Workload):
    @staticmethod
    def refusal(node):
        if node.layer.coupled or any(node.inputs[7:]) or node.inputs[5]:
            return "it has no kernel for coupled gates, peepholes, layer norm or projection"
        x, weights, recurrent, bias, hidden, _, cell = node.inputs[:7]
        if any([tensor and tensor.value is None for tensor in (weights, recurrent, bias)]):
            return "it needs constant weights and bias"
        narrow = x, weights, recurrent, hidden, *node.outputs[:2]
        if any([t.dtype != np.int8 for t in narrow]) or {cell.dtype, node.outputs[2].dtype} != {
            _INT16
        }:
            return "it needs int8 data and an int16 cell"
        return None if max(*weights.shape, *recurrent.shape) < 2**15 else "the cell is too large"

    def prepare(self):
        x, weights, recurrent, bias, hidden = self.node.inputs[:5]
        self.cell = cell = Cell(self.node, self.layer)
        self.matrices = [np.ascontiguousarray(tensor.value) for tensor in (weights, recurrent)]
        starts = bias.value if bias else 0, 0
        self.biases = [
            (start - held_zero_point(source) * matrix.sum(1, np.int64)).astype(np.int32)
            for start, source, matrix in zip(starts, (x, hidden), self.matrices)
        ]
        rows = len(weights.value)
        self.multipliers = _multipliers(cell.from_x, rows), _multipliers(cell.from_hidden, rows)
        self.tables = [table.astype(np.int16) for table in cell.tables()]
        self.weight_bytes = sum(
            [array.nbytes for array in (*self.matrices, *self.biases, *self.tables)]
        )

    def plan(self, Planner plan):
        node, x = self.node, plan.dense(plan.view(self.x))
        sequence, hidden, cell = [plan.output(tensor) for tensor in node.outputs]
        plan.copy(plan.view(node.inputs[4]), hidden)
        plan.copy(plan.view(node.inputs[6]), cell)
        cycles = sequence.size * (x.shape[2] + hidden.shape[1] + 100)
        for span in _spans(plan, cycles, x.shape[0], self.layer.reverse):
            self.add_scan(plan, x.sliced(0, span), sequence.sliced(0, span), hidden, cell)

    def add_scan(self, Planner plan, x, sequence, hidden, cell):
        tiles = plan.tiles(sequence.size * 100, x.shape[1])
        cdef FixedPointLstmArgs* args = <FixedPointLstmArgs*>plan.step(
            "fixed_point_lstm", sizeof(FixedPointLstmArgs), tiles
        )
        args.x, args.sequence = plan.ref(x), plan.ref(sequence)
        args.hidden, args.cell = plan.ref(hidden), plan.ref(cell)
        args.weights = <int8_t*>address(self.matrices[0])
        args.recurrent = <int8_t*>address(self.matrices[1])
        args.bias = <int32_t*>address(self.biases[0])
        args.recurrent_bias = <int32_t*>address(self.biases[1])
        args.from_x = <Multiplier*>address(self.multipliers[0])
        args.from_hidden = <Multiplier*>address(self.multipliers[1])
        args.sigmoid = <int16_t*>address(self.tables[0])
        args.tanh = <int16_t*>address(self.tables[1])
        args.cell_tanh = <int16_t*>address(self.tables[2])
        args.to_hidden.fraction, args.to_hidden.shift = map(int, self.cell.to_hidden)
        args.steps, args.batch, args.features = x.shape
        args.units, args.reverse = hidden.shape[1], self.layer.reverse
        args.cell_shift, args.cell_limit = 30 + self.cell.cell_exponent, self.cell.cell_limit
        args.hidden_zero_point = int(self.layer.hidden.zero_point)
        plan.need_scratch(8 * args.units)

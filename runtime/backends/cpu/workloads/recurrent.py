"""Runs RNN, GRU and LSTM layers in float32.

The input's share of the gates does not depend on the state, so one GEMM computes it for all time
steps. The kernel then loops over time, multiplying the hidden state by packed recurrent weights.
Threads split the batch, and so never wait for each other between time steps.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from ....network import FLOAT32, INT64, DType, Node, Tensor, layers
from ....network.tape import recorded
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Activation, Struct
from ..formats import packing
from ..planning.planner import Planner, view_of
from .base import Workload, computed, workload
from .matrix import Matrix, matrix_of, panel_width


class Weights(Struct):
    """These are float32 panels, as in `Panels`, that may lie in a constant or in the arena."""

    data: View
    depth: int
    columns: int
    vectors: int


class PackArgs(Struct):
    source: Matrix
    target: Weights


class OptionalVector(Struct):
    is_given: bool = False
    data: View | None = None


class RecurrentArgs(Struct):
    """The kernel runs `steps` time steps from `first` on, and updates the states in place.

    `input_gates` is the input's share of every gate, as [time, batch, gates * units].
    """

    input_gates: View
    sequence: View
    hidden: View
    cell: View
    lengths: OptionalVector
    weights: Weights
    second: Weights | None  # These serve a GRU's candidate, or an LSTM's projection.
    second_bias: OptionalVector
    peepholes: OptionalVector
    norms: OptionalVector
    norm_bias: OptionalVector
    activations: Annotated[Sequence[Activation], 3]
    first: int
    steps: int
    batch: int
    units: int
    outputs: int
    reverse: bool
    # A plain LSTM has the usual activations, and no peepholes, norms, coupling or gate clip.
    is_plain: bool = False
    reset_after: bool = False
    coupled: bool = False
    gate_clip: float
    cell_clip: float = 0
    projection_clip: float = 0
    # These are the offsets of the arrays in scratch.
    gates_offset: int = 0
    unprojected_offset: int = 0


@recorded
def _round_down_to_power_of_two(count: int) -> int:
    return 1 << count.bit_length() - 1


def time_spans(plan: Planner, cycles: float, steps: int, reverse: bool) -> list[tuple[int, int]]:
    """Return the start and the length of each span of a sequence, in running order.

    A long sequence takes several of the plan's steps, so that Ctrl-C is heard between them. Their
    number is a power of two, so that one template serves many lengths.
    """
    count = int(_round_down_to_power_of_two(plan.slices(cycles, steps)))
    ends = [steps * at // count for at in range(count + 1)]
    return [(start, end - start) for start, end in pairwise(ends)][:: -1 if reverse else 1]


@workload(layers.Lstm, layers.Gru, layers.Rnn)
class RecurrentWorkload(Workload[Any]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        if (lengths := node.input(5)) and (lengths.dtype.kind not in "iu" or lengths.quantization):
            return "it needs lengths that are plain integers"
        return float_refusal((*node.inputs[:5], *node.inputs[6:], *node.outputs))

    def prepare(self) -> None:
        node = self.node
        self.norms, self.projection = node.input(8), node.input(9)
        # With layer normalization, the bias is added after it instead.
        bias = None if self.norms else node.input(3)
        self.input_parameters = list(filter(None, [node.inputs[1], bias]))
        parameters = [
            tensor if tensor.value is not None else computed(FLOAT32, rank)
            for tensor, rank in zip(self.input_parameters, (2, 1), strict=False)
        ]
        self.input_gemm = self.inner(layers.FullyConnected(), computed(FLOAT32, 3), *parameters)
        for tensor in filter(None, (node.inputs[2], self.projection)):
            if tensor.value is not None and tensor.value.size:
                self._packed(tensor)

    def _row_ranges(self, tensor: Tensor, rows: int) -> list[tuple[int, int]]:
        """Return the start and the count of the rows that each GEMM with this matrix takes.

        A GRU's candidate has its own, since it needs the reset gate.
        """
        split = isinstance(self.layer, layers.Gru) and tensor is self.node.inputs[2]
        return [(0, rows // 3 * 2), (rows // 3 * 2, rows // 3)] if split else [(0, rows)]

    def _packed(self, tensor: Tensor) -> list[Weights]:
        def pack() -> list[Weights]:
            values, found = np.asarray(tensor.real_value(), FLOAT32), []
            for start, count in self._row_ranges(tensor, len(values)):
                rows = values[start : start + count]
                data, columns, vectors = packing.pack_floats(rows, self.machine)
                view, depth = view_of(self.store.pack(data)), values.shape[1]
                found.append(Weights(data=view, depth=depth, columns=columns, vectors=vectors))
            return found

        return self.store.derive(tensor, (self.layer.kind, self.machine.isa), pack)

    def _weights(self, plan: Planner, tensor: Tensor) -> list[Weights]:
        """Return the matrix as panels, with steps to pack it in each run unless it is constant."""
        if tensor.value is not None:
            return self._packed(tensor)
        x, found = plan.dense(plan.real(tensor)), []
        for start, count in self._row_ranges(tensor, x.shape[0]):
            depth, vectors = x.shape[1], panel_width(count, self.machine)
            data = plan.new((depth * packing.round_up(count, self.machine.lanes),))
            found.append(Weights(data=data, depth=depth, columns=count, vectors=vectors))
            source = matrix_of(x.sliced(0, start, count).transposed((1, 0)))
            plan.step("pack_weights", PackArgs(source=source, target=found[-1]))
        return found

    def plan(self, plan: Planner) -> None:
        node, layer = self.node, self.layer
        tensors = [self.x, *(tensor for tensor in self.input_parameters if tensor.value is None)]
        input_gates = plan.dense(self.input_gemm.applied(plan, *map(plan.real, tensors)))
        sequence, *states = results = [plan.new(plan.shape(tensor)) for tensor in node.outputs]
        for state, initial in zip(states, (node.input(4), node.input(6)), strict=False):
            plan.copy(plan.real(initial) if initial else plan.zero(FLOAT32), state)
        matrices = filter(None, (node.inputs[2], self.projection))
        weights = [part for tensor in matrices for part in self._weights(plan, tensor)]
        steps, batch, outputs = sequence.shape
        args = RecurrentArgs(
            input_gates=input_gates,
            sequence=sequence,
            hidden=states[0],
            cell=states[-1],
            weights=weights[0],
            second=weights[1] if weights[1:] else None,
            first=0,
            steps=steps,
            batch=batch,
            units=input_gates.shape[-1] // layer.gates,
            outputs=outputs,
            reverse=layer.reverse,
            gate_clip=layer.gate_clip,
            **self._options(plan),
        )
        scratch, gate_columns = ScratchLayout(), input_gates.shape[-1]
        args.gates_offset = scratch.add(batch * gate_columns, FLOAT32)
        args.unprojected_offset = scratch.add(batch * args.units, FLOAT32)
        for start, count in time_spans(plan, input_gates.size * outputs / 4, steps, layer.reverse):
            tiles = plan.tiles(count * batch * gate_columns * outputs / 24, batch // 4)
            span = args.replace(first=start, steps=count)
            plan.step(layer.kind.lower(), span, tiles, scratch.size)
        for tensor, view in zip(node.outputs, results, strict=True):
            plan.store(tensor, view)

    def _options(self, plan: Planner) -> dict[str, Any]:
        """Return the fields of RecurrentArgs that depend on the kind of cell."""
        node, layer = self.node, self.layer

        def vector(index: int, dtype: DType = FLOAT32) -> OptionalVector:
            tensor = node.input(index)
            view = plan.dense(plan.cast(plan.real(tensor), dtype)) if tensor else None
            return OptionalVector(is_given=bool(view), data=view)

        functions = (layer.activation,) if isinstance(layer, layers.Rnn) else layer.activations
        options = {"activations": list(map(Activation.of, functions)), "lengths": vector(5, INT64)}
        if isinstance(layer, layers.Gru):
            return options | {"reset_after": layer.reset_after, "second_bias": vector(6)}
        if isinstance(layer, layers.Rnn):
            return options
        extras = layer.coupled or node.input(7) or self.norms or layer.gate_clip != np.inf
        return options | {
            "is_plain": functions == layers.Lstm.activations and not extras,
            "peepholes": vector(7),
            "norms": vector(8),
            "norm_bias": vector(3) if self.norms else None,
            "second_bias": vector(10),
            "coupled": layer.coupled,
            "cell_clip": layer.cell_clip,
            "projection_clip": layer.projection_clip,
        }

"""RNN, GRU and LSTM cells."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from ....network import FLOAT32, INT64, DType, Node, Tensor, layers
from ....network.tape import recorded
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Activation, Struct
from ..formats import packing
from ..planning.planner import Planner, view_of
from .base import Workload, computed, workload
from .matrix import Matrix, matrix_of, panel_width


class Weights(Struct):
    """As Panels, in a constant or in a run's memory."""

    data: View
    depth: int
    columns: int
    vectors: int


class PackArgs(Struct):
    source: Matrix
    target: Weights


class Vector(Struct):
    """An input that may be missing."""

    is_given: bool = False
    data: View | None = None


class RecurrentArgs(Struct):
    """`fed` is the input's share of every gate, as [steps, batch, gates * units], from the step
    `first` on. The last states hold the first ones when the kernel starts.
    """

    fed: View
    sequence: View
    hidden: View
    cell: View
    lengths: Vector
    weights: Weights
    second: Weights | None  # a GRU's for its candidate, or an LSTM's projection
    second_bias: Vector
    peepholes: Vector
    norms: Vector
    norm_bias: Vector
    activations: Annotated[Sequence[Activation], 3]
    first: int
    steps: int
    batch: int
    units: int
    outputs: int
    reverse: bool
    is_plain: bool = (
        False  # an LSTM with the usual activations, whose gates are nothing but their sums
    )
    reset_after: bool = False
    coupled: bool = False
    gate_clip: float
    cell_clip: float = 0
    projection_clip: float = 0


@recorded
def _power_of_two(count: int) -> int:
    return 1 << count.bit_length() - 1


def spans(plan: Planner, cycles: float, steps: int, reverse: bool) -> list[tuple[int, int]]:
    """Starts and counts. A long sequence takes several of the plan's steps, to be interrupted."""
    count = int(_power_of_two(plan.slices(cycles, steps)))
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
        self.fed_by = list(filter(None, [node.inputs[1], None if self.norms else node.input(3)]))
        inputs = [
            t if t.value is not None else computed(FLOAT32, 2 - i)
            for i, t in enumerate(self.fed_by)
        ]
        self.feed = self.inner(layers.FullyConnected(), computed(FLOAT32, 3), *inputs)
        for tensor in filter(None, (node.inputs[2], self.projection)):
            if tensor.value is not None and tensor.value.size:
                self._packed(tensor)

    def _row_spans(self, tensor: Tensor, rows: int) -> list[tuple[int, int]]:
        """A GRU multiplies for its candidate after the other gates."""
        split = isinstance(self.layer, layers.Gru) and tensor is self.node.inputs[2]
        return [(0, rows // 3 * 2), (rows // 3 * 2, rows // 3)] if split else [(0, rows)]

    def _packed(self, tensor: Tensor) -> list[Weights]:
        def pack() -> list[Weights]:
            values, found = np.asarray(tensor.real_value(), FLOAT32), []
            for start, count in self._row_spans(tensor, len(values)):
                data, columns, vectors = packing.pack_floats(
                    values[start : start + count], self.machine
                )
                view = view_of(self.store.pack(data))
                found.append(
                    Weights(data=view, depth=values.shape[1], columns=columns, vectors=vectors)
                )
            return found

        return self.store.derive(tensor, (self.layer.kind, self.machine.isa), pack)

    def _weights(self, plan: Planner, tensor: Tensor) -> list[Weights]:
        if tensor.value is not None:
            return self._packed(tensor)
        x, found = plan.dense(plan.real(tensor)), []
        for start, count in self._row_spans(tensor, x.shape[0]):
            depth, vectors = x.shape[1], panel_width(count, self.machine)
            data = plan.new((depth * packing.round_up(count, self.machine.lanes),))
            found.append(Weights(data=data, depth=depth, columns=count, vectors=vectors))
            source = matrix_of(x.sliced(0, start, count).transposed((1, 0)))
            plan.step("pack_weights", PackArgs(source=source, target=found[-1]))
        return found

    def plan(self, plan: Planner) -> None:
        node, layer = self.node, self.layer
        given = [
            plan.real(tensor)
            for tensor in (self.x, *self.fed_by)
            if tensor is self.x or tensor.value is None
        ]
        fed = plan.dense(self.feed.applied(plan, *given))
        sequence, *states = results = [plan.new(plan.shape(tensor)) for tensor in node.outputs]
        for state, first in zip(states, (node.input(4), node.input(6)), strict=False):
            plan.copy(plan.real(first) if first else plan.zero(FLOAT32), state)
        matrices = filter(None, (node.inputs[2], self.projection))
        weights = [part for tensor in matrices for part in self._weights(plan, tensor)]
        steps, batch, outputs = sequence.shape
        args = RecurrentArgs(
            fed=fed, sequence=sequence, hidden=states[0], cell=states[-1], weights=weights[0],
            second=weights[1] if weights[1:] else None, first=0, steps=steps, batch=batch,
            units=fed.shape[-1] // layer.gates, outputs=outputs, reverse=layer.reverse,
            gate_clip=layer.gate_clip, **self._options(plan),
        )  # fmt: skip
        for start, count in spans(plan, fed.size * outputs / 4, steps, layer.reverse):
            tiles = plan.tiles(count * batch * fed.shape[-1] * outputs / 24, batch // 4)
            scratch = 4 * batch * (5 * args.units + outputs)
            plan.step(layer.kind.lower(), args.replace(first=start, steps=count), tiles, scratch)
        for tensor, view in zip(node.outputs, results, strict=True):
            plan.store(tensor, view)

    def _options(self, plan: Planner) -> dict[str, Any]:
        node, layer = self.node, self.layer

        def vector(index: int, dtype: DType = FLOAT32) -> Vector:
            tensor = node.input(index)
            view = plan.dense(plan.cast(plan.real(tensor), dtype)) if tensor else None
            return Vector(is_given=bool(view), data=view)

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

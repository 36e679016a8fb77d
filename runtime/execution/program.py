"""A network compiled into stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from ..backends import Backend, Call, Executable, Segment
from ..loading.assignment import assign
from ..loading.variables import Border, with_state_at_border
from ..memory.store import WeightStore
from ..network import Array, Graph, Node, Tensor, UnsupportedError, Value, check_limit, layers
from ..network.limits import limit
from .control import CONTROL, Run


class _Stage(NamedTuple):
    run: Run
    reads: list[int]
    writes: list[int]
    frees: list[int]
    # For an executable that can compute its outputs in arrays that it is given.
    run_into: Callable[[list[Value], Call, list[Array | None]], list[Value]] | None = None


class CompiledGraph:
    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        store: WeightStore | None = None,
        nests: bool = True,
    ) -> None:
        """A `store` that is given has adopted the network. `nests` is as for `assign`."""
        if store is None:
            store = WeightStore()
            store.adopt(graph)
        graph, self.border = with_state_at_border(graph)
        assignment = assign(graph, backends, nests)
        if assignment.refused:
            raise UnsupportedError(_list_refusals(assignment.refused))
        self._slots: dict[Tensor | None, int] = {}
        self._input_count = len(self._place(graph.inputs))
        self._stages: list[_Stage] = []
        self.weight_bytes = 0
        # Set when one executable does everything. It takes the network's inputs and then the
        # variables that the border reads, and gives the outputs and then those that it assigns.
        self.sole_executable: Executable | None = None
        alone = sum(not _is_state(stage) for stage in assignment.stages) == 1
        for stage in assignment.stages:
            if isinstance(stage, Node):
                programs = [CompiledGraph(sub, backends, store) for sub in stage.subgraphs]
                self.weight_bytes += sum(program.weight_bytes for program in programs)
                bodies: list[Run] = [program.run for program in programs]
                run = partial(CONTROL[type(stage.layer)], stage, bodies)
                self._stages.append(
                    _Stage(run, self._place(stage.inputs), self._place(stage.outputs), [])
                )
                continue
            backend, segment = stage
            whole = alone and self.border and _span(segment, graph, self.border)
            segment.store = store
            if segment.bodies:
                part = Graph(segment.inputs, segment.outputs, segment.nodes)
                segment.compile_interpreted = partial(_compile_interpreted, part, backends, store)
            backend.fuse(segment)
            executable = backend.compile(segment)
            self.sole_executable = executable if whole else None
            self.weight_bytes += executable.weight_bytes
            reads, writes = self._place(segment.inputs), self._place(segment.outputs)
            run_into = getattr(executable, "run_into", None)
            self._stages.append(_Stage(executable.run, reads, writes, [], run_into))
        self._results = self._place(graph.outputs)
        self._constants: list[Value] = [tensor.value if tensor else None for tensor in self._slots]
        self._tensors = {slot: tensor for tensor, slot in self._slots.items() if tensor}
        last_reader = {slot: stage for stage in self._stages for slot in stage.reads}
        for slot in last_reader.keys() - self._results:
            last_reader[slot].frees.append(slot)
        self._written = [slot for stage in self._stages for slot in stage.writes]
        self._room = limit("arena_bytes")

    def _place(self, tensors: Sequence[Tensor | None]) -> list[int]:
        return [self._slots.setdefault(tensor, len(self._slots)) for tensor in tensors]

    def run(
        self, inputs: Sequence[Value], call: Call, targets: Sequence[Array | None] | None = None
    ) -> list[Value]:
        """The results may share memory with inputs, constants or state.

        `targets` offers an array for each result, which a stage may compute it in.
        """
        values = self._constants.copy()
        values[: self._input_count] = inputs
        offered = dict(zip(self._results, targets, strict=True)) if targets else None
        made = 0  # at least what is alive, which is slower to count
        for run, reads, writes, frees, run_into in self._stages:
            arguments = [values[slot] for slot in reads]
            first_row = len(call.live_bytes)
            if offered and run_into:
                results = run_into(arguments, call, list(map(offered.get, writes)))
            else:
                results = run(arguments, call)
            if call.ledger:
                tensors = [self._tensors[slot] for slot in writes]
                call.ledger.note(first_row, tensors, results, arguments)
            for slot in frees:
                values[slot] = None
            for slot, result in zip(writes, results, strict=True):
                values[slot] = result
                made += _bytes_in(result)
            if made > self._room:
                made = sum(_bytes_in(values[slot]) for slot in self._written)
                check_limit("arena_bytes", made, "holding the tensors between segments")
        return [values[slot] for slot in self._results]


def _is_state(stage: object) -> bool:
    return isinstance(stage, Node) and isinstance(stage.layer, layers.Stateful)


def _compile_interpreted(
    graph: Graph, backends: Sequence[Backend], store: WeightStore
) -> Callable[[Sequence[Value], Call], list[Value]]:
    return CompiledGraph(graph, backends, store, nests=False).run


def _bytes_in(value: Value) -> int:
    if not isinstance(value, list):
        return 0 if value is None else value.nbytes
    size: int = sum(map(attrgetter("nbytes"), value))
    check_limit("tensor_bytes", size, "a sequence")
    return size


def _span(segment: Segment, graph: Graph, border: Border) -> bool:
    """Give the only segment the network's own ports, if it computes each output just once."""
    outputs = [*graph.outputs, *(tensor for tensor, _ in border.writes)]
    if len(outputs) != len(segment.outputs) or set(outputs) != set(segment.outputs):
        return False
    segment.inputs, segment.outputs = [*graph.inputs, *border.reads], outputs
    return True


def _list_refusals(refused: dict[Node, dict[str, str]]) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for node, reasons in refused.items():
        distinct = set(reasons.values())
        text = distinct.pop() if len(distinct) == 1 else "; ".join(map(": ".join, reasons.items()))
        groups.setdefault((node.kind, text), []).append(node.name)
    lines = [
        f"  {kind} at '{names[0]}'"
        + (f" and {len(names) - 1} more" if names[1:] else "")
        + f": {text}"
        for (kind, text), names in groups.items()
    ]
    tried = " or ".join(next(iter(refused.values())))
    return "\n".join([f"the model has layers that do not run on {tried}:", *lines])

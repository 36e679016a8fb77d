"""A compiled graph: the stages of a schedule, each ready to run, and the loop that runs them.

Tensors that pass between stages lie in numbered slots, and each is dropped after its last reader.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from ..backends import Backend, Call, Executable, Segment
from ..loading.scheduling import EngineStage, Schedule, SegmentStage, schedule
from ..memory.store import WeightStore
from ..network import Array, Graph, Node, Tensor, UnsupportedError, Value, check_limit, layers
from ..network.graph import array_if_constant
from ..network.limits import limit
from .control import CONTROL, Run


class _CompiledStage(NamedTuple):
    run: Run
    reads: list[int]
    writes: list[int]
    frees: list[int]
    # An executable has this if it can compute its outputs in arrays that it is given.
    run_into: Callable[[list[Value], Call, list[Array | None]], list[Value]] | None = None


class CompiledGraph:
    def __init__(
        self, graph: Graph | Schedule, backends: Sequence[Backend], store: WeightStore | None = None
    ) -> None:
        """Compile a graph, or one that is scheduled already. A given `store` has adopted it."""
        if store is None:
            assert isinstance(graph, Graph)
            store = WeightStore()
            store.adopt(graph)
        scheduled = graph if isinstance(graph, Schedule) else schedule(graph, backends, store)
        if refused := scheduled.all_refused():
            raise UnsupportedError(_list_refusals(refused))
        self.border, self.weight_bytes = scheduled.border, 0
        # This is set when one executable does everything. It takes the graph's inputs and then the
        # variables that the border reads, and gives the outputs and then those that it assigns.
        self.sole_executable: Executable | None = None
        self._slots: dict[Tensor | None, int] = {}
        self._input_count = len(self._slots_of(scheduled.inputs))
        self._stages = [
            self._compile_engine_stage(stage, backends, store)
            if isinstance(stage, EngineStage)
            else self._compile_segment(stage, scheduled, backends)
            for stage in scheduled.stages
        ]
        self._results = self._slots_of(scheduled.outputs)
        self._constants: list[Value] = list(map(array_if_constant, self._slots))
        self._tensors = {slot: tensor for tensor, slot in self._slots.items() if tensor}
        last_reader = {slot: stage for stage in self._stages for slot in stage.reads}
        for slot in last_reader.keys() - self._results:
            last_reader[slot].frees.append(slot)
        self._written = [slot for stage in self._stages for slot in stage.writes]
        self._max_bytes = limit("arena_bytes")

    def _compile_engine_stage(
        self, stage: EngineStage, backends: Sequence[Backend], store: WeightStore
    ) -> _CompiledStage:
        node, subgraphs = stage.node, [CompiledGraph(s, backends, store) for s in stage.subgraphs]
        self.weight_bytes += sum(subgraph.weight_bytes for subgraph in subgraphs)
        runs: list[Run] = [subgraph.run for subgraph in subgraphs]
        run = partial(CONTROL[type(node.layer)], node, runs)
        return _CompiledStage(run, self._slots_of(node.inputs), self._slots_of(node.outputs), [])

    def _compile_segment(
        self, stage: SegmentStage, scheduled: Schedule, backends: Sequence[Backend]
    ) -> _CompiledStage:
        segment = stage.segment
        is_sole = _extend_to_whole_graph(segment, scheduled)
        if segment.bodies:
            graph = Graph(segment.inputs, segment.outputs, stage.unfused)
            segment.compile_interpreted = partial(_interpreted, graph, backends, segment.store)
        executable = stage.backend.compile(segment)
        self.sole_executable = executable if is_sole else None
        self.weight_bytes += executable.weight_bytes
        reads, writes = self._slots_of(segment.inputs), self._slots_of(segment.outputs)
        run_into = getattr(executable, "run_into", None)
        return _CompiledStage(executable.run, reads, writes, [], run_into)

    def _slots_of(self, tensors: Sequence[Tensor | None]) -> list[int]:
        return [self._slots.setdefault(tensor, len(self._slots)) for tensor in tensors]

    def run(
        self, inputs: Sequence[Value], call: Call, targets: Sequence[Array | None] | None = None
    ) -> list[Value]:
        """Return the outputs, which may share memory with inputs, constants or state.

        `targets` offers an array for each output, in which a stage may compute it.
        """
        values = self._constants.copy()
        values[: self._input_count] = inputs
        offered = dict(zip(self._results, targets, strict=True)) if targets else None
        # This is an upper bound on the live bytes, which are slower to count exactly.
        made_bytes = 0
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
                made_bytes += _bytes_in(result)
            if made_bytes > self._max_bytes:
                made_bytes = sum(_bytes_in(values[slot]) for slot in self._written)
                check_limit("arena_bytes", made_bytes, "holding the tensors between segments")
        return [values[slot] for slot in self._results]


def _interpreted(
    graph: Graph, backends: Sequence[Backend], store: WeightStore
) -> Callable[[Sequence[Value], Call], list[Value]]:
    """Compile a segment's nodes again, with the engine running their If and Loop nodes."""
    scheduled = schedule(graph, backends, store, inline_control=False)
    return CompiledGraph(scheduled, backends, store).run


def _bytes_in(value: Value) -> int:
    if not isinstance(value, list):
        return 0 if value is None else value.nbytes
    size: int = sum(map(attrgetter("nbytes"), value))
    check_limit("tensor_bytes", size, "a sequence")
    return size


def _extend_to_whole_graph(segment: Segment, scheduled: Schedule) -> bool:
    """Give a graph's only segment the graph's own ports, and return whether that was possible.

    A run can then call the segment directly. The segment must compute each output exactly once.
    """
    others = (s for s in scheduled.stages if isinstance(s, EngineStage) or s.segment is not segment)
    if scheduled.border is None or not all(map(_is_state, others)):
        return False
    outputs = [*scheduled.outputs, *(tensor for tensor, _ in scheduled.border.writes)]
    if len(outputs) != len(segment.outputs) or set(outputs) != set(segment.outputs):
        return False
    segment.inputs, segment.outputs = [*scheduled.inputs, *scheduled.border.reads], outputs
    return True


def _is_state(stage: SegmentStage | EngineStage) -> bool:
    return isinstance(stage, EngineStage) and isinstance(stage.node.layer, layers.Stateful)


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

"""A segment's workloads, and a cache of its plans for the input shapes that it has met."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...memory.mapped import release_pages
from ...network import Array, InputError, LayerError, Node, Tensor, Value
from ...network.layers.fused import plain_nodes
from ...options import Options
from ..backend import Call, Segment
from ..planning import EmptyOperandError, PlannedSegment, given_inputs
from .batches import split_batch
from .executor import BoundPlan, Plan, Runner
from .planner import Planner
from .timings import record
from .workloads import Workload


class NativeSegment(PlannedSegment[Plan]):
    def __init__(self, segment: Segment, runner: Runner, options: Options) -> None:
        super().__init__(segment, options)
        self._runner, self._machine = runner, runner.machine
        before = segment.store.held_bytes
        self._workloads = [self._create(n) for n in segment.nodes if n not in segment.planned]
        self.weight_bytes = segment.store.held_bytes - before  # what no earlier segment has packed
        self._store_bytes = segment.store.held_bytes

    def _create(self, node: Node) -> Workload[Any]:
        store = self._segment.store
        before = store.held_bytes
        try:
            workload = Workload.create(node, self._machine, store)
        except LayerError as error:
            raise plain_nodes([node])[0].error(error) from None
        if store.held_bytes > before:
            release_pages(node.operands)
        return workload

    def run(self, inputs: Sequence[Any], call: Call) -> list[Value]:
        return self.run_into(inputs, call, None)

    def run_into(
        self, inputs: Sequence[Any], call: Call, targets: list[Array | None] | None
    ) -> list[Value]:
        """An output is computed in its target, if that is dense and has its shape."""
        plan = self._plan_for(inputs)
        if plan is None:
            return self._interpreter.run(inputs, call)
        inputs = [
            value if _is_ready(value) else np.require(value, None, ["C", "A"]) for value in inputs
        ]
        if call.timings is None:
            return self._runner.run(plan, inputs, None, targets)
        seconds = np.zeros(len(plan.labels))
        results = self._runner.run(plan, inputs, seconds, targets)
        record(call, plan, seconds.tolist(), self._machine.isa)
        return results

    def bind(
        self, inputs: Sequence[Value], *names: list[str]
    ) -> Callable[..., dict[str, Value] | None] | None:
        """`names` are those of the inputs, the outputs, and the variables read and assigned."""
        if any(self._keyed) or not all(isinstance(value, np.ndarray) for value in inputs):
            return None
        plan = self._plan_for(inputs)
        return BoundPlan(self._runner, plan, inputs, names).run if plan else None

    def _make_plan(self, actual: dict[Tensor, Tensor]) -> Plan:
        machine, segment = self._machine, self._segment
        # Each part reads all of the weights again, so large ones call for large parts.
        budget = machine.bytes_to_split * max(machine.threads, self._store_bytes / 2**22)
        parts = split_batch(segment, actual, budget)
        planner = Planner(
            machine, segment.store, segment.inputs, parts.narrow(actual) if parts else actual
        )
        try:
            for workload in self._workloads:
                _add_steps(planner, workload)
            plan = planner.finish(segment.outputs, parts)
        except LayerError as error:
            node = planner.node
            raise InputError(node.explain(error, given_inputs(node, actual))) from None
        plan.tensors = actual
        return plan


def _add_steps(planner: Planner, workload: Workload[Any]) -> None:
    node = workload.node
    has_empty = 0 in chain.from_iterable(map(planner.shape, workload.tensors))
    if has_empty and all(0 in planner.shape(tensor) for tensor in node.outputs):
        planner.begin(node)
        for tensor in node.outputs:
            planner.output(tensor)
    elif has_empty and not workload.takes_empty:
        raise EmptyOperandError
    elif workload.suits(planner):
        planner.begin(node)
        workload.plan(planner)
    else:
        for part in workload.fallback(planner):
            _add_steps(planner, part)


def _is_ready(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or (value.flags.c_contiguous and value.flags.aligned)

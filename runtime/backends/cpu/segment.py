"""A segment's workloads, and a cache of its plans for the input shapes that it has met."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...memory.mapped import release_pages
from ...network import Array, InputError, LayerError, Node, Tensor, Value
from ...network.limits import spend
from ...options import Options
from ..backend import Call, Segment
from ..planning import EmptyOperandError, PlannedSegment, given_inputs, is_sized, size_outputs
from .batches import split_batch
from .executor import Machine, Plan, Runner, Shortcut
from .fusion import Unit, fuse
from .planner import Planner
from .timings import record
from .workloads import Workload, create_workload


class _Entry(NamedTuple):
    unit: Unit
    workload: Workload | None  # None for a node that planning evaluates
    unsized: list[Node]  # those whose shapes are not known until the inputs are


class NativeSegment(PlannedSegment[Plan]):
    def __init__(self, segment: Segment, runner: Runner, options: Options) -> None:
        super().__init__(segment, options)
        self._runner, self._machine = runner, runner.machine
        self._constants: dict[Any, Any] = {}
        self._entries = [
            _Entry(
                unit,
                None if unit.main in segment.planned else _pack(unit, runner.machine),
                [node for node in unit.nodes if not is_sized(node)],
            )
            for unit in fuse(segment)
        ]
        workloads = [entry.workload for entry in self._entries if entry.workload]
        self._packed_bytes = sum(workload.weight_bytes for workload in workloads)

    @property
    def weight_bytes(self) -> int:
        unpacked = sum(array.nbytes for array in self._constants.copy().values())
        return int(self._packed_bytes + unpacked)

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
        units = [entry.unit for entry in self._entries if entry.workload]
        record(call, units, plan, seconds.tolist(), self._machine.isa)
        return results

    def shortcut(
        self, inputs: Sequence[Value], *names: list[str]
    ) -> Callable[..., dict[str, Value] | None] | None:
        """`names` are those of the inputs, the outputs, and the variables read and assigned."""
        if any(self._keyed) or not all(isinstance(value, np.ndarray) for value in inputs):
            return None
        plan = self._plan_for(inputs)
        return Shortcut(self._runner, plan, inputs, names).run if plan else None

    def _make_plan(self, actual: dict[Tensor, Tensor]) -> Plan:
        machine, whole = self._machine, actual
        self._size(actual)
        # Each part reads all of the weights again, so large ones call for large parts.
        budget = machine.bytes_to_split * max(machine.threads, self._packed_bytes / 2**22)
        parts = split_batch(self._segment, actual, budget)
        if parts:
            actual = parts.narrow(actual)
        planner = Planner(machine, self._constants, self._segment.inputs, actual)
        for unit, workload, _ in self._entries:
            planner.node = unit.main
            try:
                if workload:
                    _add_steps(planner, unit, workload)
            except LayerError as error:
                raise InputError(unit.main.explain(error, given_inputs(unit.main, whole))) from None
        plan = planner.finish(self._segment.outputs, parts)
        plan.tensors = whole
        return plan

    def _size(self, actual: dict[Tensor, Tensor]) -> None:
        for unit, workload, unsized in self._entries:
            node = unit.main
            try:
                for node in unsized:
                    size_outputs(node, actual)
                if workload is None:
                    self._evaluate(unit.main, actual)
            except LayerError as error:
                raise InputError(node.explain(error, given_inputs(node, actual))) from None


def _pack(unit: Unit, machine: Machine) -> Workload:
    try:
        workload = create_workload(unit, machine)
    except LayerError as error:
        raise unit.main.error(error) from None
    if workload.weight_bytes:
        release_pages(tensor for node in unit.nodes for tensor in node.operands)
        what = f"packing weights, up to node '{unit.main.name}',"
        spend("arena_bytes", workload.weight_bytes, what)
    return workload


def _add_steps(planner: Planner, unit: Unit, workload: Workload) -> None:
    if all(0 in planner.shape(tensor) for tensor in unit.last.outputs):
        for tensor in unit.last.outputs:
            planner.output(tensor)
    elif not workload.takes_empty and _reads_empty(unit, planner):
        raise EmptyOperandError
    else:
        workload.plan(planner)


def _is_ready(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or (value.flags.c_contiguous and value.flags.aligned)


def _reads_empty(unit: Unit, planner: Planner) -> bool:
    return any(0 in planner.shape(tensor) for node in unit.nodes for tensor in node.operands)

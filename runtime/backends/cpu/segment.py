"""Runs a segment on the native executor, by a plan for each set of input shapes.

Planning in Python is slow beside a small model's run. So the first plan is traced into a template
whose sizes are left open, and a new shape gets its plan by replaying the tape of a template whose
guards accept it.

One kind of segment may have no plan: one with an If or a Loop whose shapes differ by branch or by
iteration. Python then runs that control flow, around native segments.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...network import Array, Error, LayerError, Tensor, Value
from ...network.graph import array_if_constant
from ...network.limits import check_limit, enforcing, limit
from ...network.tape import Tape
from ...options import Options
from ..backend import Call, Segment
from ..planning import BoundedCache, PlannedSegment
from ..shape_arithmetic import MOST_TRACED, array_of, can_trace
from ..sizing import NoPlanError, known_bytes
from .executor import BoundPlan, Plan, Runner, replay
from .planning.batches import split_batch
from .planning.finishing import finish
from .planning.planner import Planner
from .planning.template import Template
from .profiling.timings import TALLY, record
from .segment_workloads import SegmentWorkloads

_KEPT_TEMPLATES = 16
# Beyond this, laying out an arena by a template's order could take longer than doing it anew.
_MOST_STEPS_ALIVE = 10**8


class NativeSegment(PlannedSegment[Plan | None]):
    """The plan is None for inputs whose control flow Python must run."""

    def __init__(self, segment: Segment, runner: Runner, options: Options) -> None:
        super().__init__(segment, options)
        self._runner, self._machine = runner, runner.machine
        before = segment.store.held_bytes
        self._body = SegmentWorkloads(segment, self._machine, segment.store)
        # This counts only what no earlier segment has packed.
        self.weight_bytes = segment.store.held_bytes - before
        self._store_bytes = segment.store.held_bytes
        # Each item has what the tape did not trace, the tape, and its template if there is one.
        self._templates: BoundedCache[tuple[Hashable, Tape, Template | None]] = BoundedCache(
            _KEPT_TEMPLATES
        )
        self._interpreted: Callable[[Sequence[Value], Call], list[Value]] | None = None

    def run(self, inputs: Sequence[Any], call: Call) -> list[Value]:
        return self.run_into(inputs, call, None)

    def run_into(
        self, inputs: Sequence[Any], call: Call, targets: list[Array | None] | None
    ) -> list[Value]:
        """Run, and compute each output in its target if that is dense and has its shape."""
        plan = self._plan_for(inputs)
        if plan is None:
            return self._run_interpreted(inputs, call)
        inputs = [
            value if _is_ready(value) else np.require(value, None, ["C", "A"]) for value in inputs
        ]
        if call.timings is None:
            results = self._runner.run(plan, inputs, None, targets)
        else:
            tallies = np.zeros(len(plan.template.steps.labels), TALLY)
            results = self._runner.run(plan, inputs, tallies, targets)
            record(call, plan, tallies, self._machine.isa)
        if plan.template.may_exceed_limit:
            self._check_counted(plan, results)
        return results

    def _run_interpreted(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        with self._planning.mutex, enforcing(self._options.limits):
            if self._interpreted is None:
                assert self._segment.compile_interpreted
                self._interpreted = self._segment.compile_interpreted()
        return self._interpreted(inputs, call)

    def _check_counted(self, plan: Plan, results: Sequence[Any]) -> None:
        """Hold the outputs that the data has sized to the limit on a tensor."""
        with enforcing(self._options.limits):
            for index, *_ in plan.template.counted:
                what = f"the tensor '{self._segment.outputs[index].name}'"
                check_limit("tensor_bytes", results[index].nbytes, what)

    def bind(
        self, inputs: Sequence[Value], *names: list[str]
    ) -> Callable[..., dict[str, Value] | None] | None:
        """Return a function that runs these inputs' plan without Python, if that is possible.

        `names` are those of the inputs, the outputs, and the variables read and assigned.
        """
        if not all(isinstance(value, np.ndarray) for value in inputs):
            return None
        plan = self._plan_for(inputs)
        if plan is None or plan.template.may_exceed_limit:
            return None
        return BoundPlan(self._runner, plan, inputs, self._is_key_input, names).run

    def _make_plan(self, inputs: Sequence[Any]) -> tuple[Plan | None, int]:
        try:
            given = self._resolved_inputs(inputs)
        except NoPlanError:
            return None, 0
        numbers: list[Any] = []

        def note(number: Any) -> Any:
            numbers.append(number)
            return number

        untraced = tuple(_substituted(t, given.get(t), note, note)[0] for t in self._segment.inputs)
        for key, tape, template in reversed(self._templates.values()):
            if key == untraced and (values := _replayed(tape, numbers)) is not None:
                if template is None:
                    return None, 0
                plan = Plan(template, values)
                if self._run_bytes(plan) <= limit("arena_bytes"):
                    return plan, plan.held_bytes
        return self._trace(untraced, given)

    def _trace(self, untraced: Hashable, given: dict[Tensor, Tensor]) -> tuple[Plan | None, int]:
        tape = Tape()
        traced = {t: _substituted(t, one, tape.size, tape.input)[1] for t, one in given.items()}
        try:
            template = self._template(tape, traced)
        except NoPlanError:  # Only inlined control flow raises this, and the engine then runs it.
            template = None
        tape.close()
        plan = template and Plan(template, tape.values)
        size = 0
        if plan:
            size = 2 * plan.held_bytes + sum(
                known_bytes(r.resolved) for r in plan.template.rows[:1]
            )
            check_limit("arena_bytes", self._run_bytes(plan), "the memory of a run")
        alive = sum(last - first for _, _, first, last in template.arena) if template else 0
        if tape.inputs and alive <= _MOST_STEPS_ALIVE:
            self._templates.add(tape, (untraced, tape, template), size)
        return plan, size

    def _run_bytes(self, plan: Plan) -> int:
        return plan.arena_bytes + plan.other_bytes + plan.scratch_bytes * self._machine.threads

    def _template(self, tape: Tape, inputs: dict[Tensor, Tensor]) -> Template:
        machine, segment, resolved = self._machine, self._segment, self._resolver.sized(inputs)
        # Each part reads all of the weights again, so large ones call for large parts.
        budget = machine.bytes_to_split * max(machine.threads, self._store_bytes / 2**22)
        parts = split_batch(segment, resolved, budget)
        planner = Planner(
            machine, segment.store, segment.inputs, parts.narrow(resolved) if parts else resolved
        )
        with planner.explaining_errors(resolved):
            self._body.plan(planner)
            template = finish(planner, segment, tape, parts)
        whole = [row._replace(resolved=resolved) for row in template.rows]
        return template._replace(rows=whole) if parts else template


def _substituted(
    declared: Tensor, given: Tensor | None, size: Callable[..., Any], number: Callable[..., Any]
) -> tuple[Hashable, Any]:
    """Pass an input's free sizes through `size`, or a key input's elements through `number`.

    Return whatever else of the input a plan depends on, and the input made of their results.
    """
    if given is None:
        return None, None
    value, shape = array_if_constant(given), given.static_shape
    if value is None:
        pairs = zip(shape, declared.info.shape or (None,) * len(shape), strict=True)
        sizes = tuple(n if isinstance(fixed, int) else size(n) for n, fixed in pairs)
        return len(shape), Tensor(given.info._replace(shape=sizes), given.name)
    if value.size > MOST_TRACED or not can_trace(given):
        return (shape, value.tobytes()), given
    numbers = list(map(number, value.ravel().tolist()))
    return shape, Tensor(given.info, given.name, array_of(numbers, shape, given.dtype))


def _replayed(tape: Tape, numbers: list[Any]) -> list[Any] | None:
    """Return the values of the tape's slots, or None if it rejects the numbers.

    Invalid sizes are rejected too, since tracing them gives an error that names the node.
    """
    try:
        return replay(tape, numbers)
    except (LayerError, Error):
        return None


def _is_ready(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or (value.flags.c_contiguous and value.flags.aligned)

"""Runs a segment by plans. A new shape gets its plan from a template, where one accepts it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...network import Array, Error, InputError, LayerError, Tensor, Value
from ...network.limits import check_limit, limit
from ...network.tape import Tape
from ...options import Options
from ..backend import Call, Segment
from ..planning import BoundedCache, EmptyOperandError, PlannedSegment
from ..shape_arithmetic import MOST_TRACED, array_of, can_trace
from ..sizing import NoPlanError, given_inputs, known_bytes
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


class NativeSegment(PlannedSegment[Plan]):
    def __init__(self, segment: Segment, runner: Runner, options: Options) -> None:
        super().__init__(segment, options)
        self._runner, self._machine = runner, runner.machine
        before = segment.store.held_bytes
        self._body = SegmentWorkloads(segment, self._machine, segment.store)
        self.weight_bytes = segment.store.held_bytes - before  # what no earlier segment has packed
        self._store_bytes = segment.store.held_bytes
        # By tape: what it did not trace, and its template, or None if its inputs run unplanned.
        self._templates: BoundedCache[tuple[Hashable, Tape, Template | None]] = BoundedCache(
            _KEPT_TEMPLATES
        )

    def run(self, inputs: Sequence[Any], call: Call) -> list[Value]:
        return self.run_into(inputs, call, None)

    def run_into(
        self, inputs: Sequence[Any], call: Call, targets: list[Array | None] | None
    ) -> list[Value]:
        """An output is computed in its target, if that is dense and has its shape."""
        plan = self._plan_for(inputs)
        if plan is None:
            return self._unplanned(inputs, call)
        inputs = [
            value if _is_ready(value) else np.require(value, None, ["C", "A"]) for value in inputs
        ]
        if call.timings is None:
            return self._runner.run(plan, inputs, None, targets)
        tallies = np.zeros(len(plan.template.steps.labels), TALLY)
        results = self._runner.run(plan, inputs, tallies, targets)
        record(call, plan, tallies, self._machine.isa)
        return results

    def bind(
        self, inputs: Sequence[Value], *names: list[str]
    ) -> Callable[..., dict[str, Value] | None] | None:
        """`names` are those of the inputs, the outputs, and the variables read and assigned."""
        if not all(isinstance(value, np.ndarray) for value in inputs):
            return None
        plan = self._plan_for(inputs)
        return BoundPlan(self._runner, plan, inputs, self._keyed, names).run if plan else None

    def _make_plan(self, inputs: Sequence[Any]) -> tuple[Plan | None, int]:
        try:
            given = self._sized_inputs(inputs)
        except EmptyOperandError:
            return None, 0
        numbers: list[Any] = []

        def note(number: Any) -> Any:
            numbers.append(number)
            return number

        rest = tuple(_substituted(t, given.get(t), note, note)[0] for t in self._segment.inputs)
        for key, tape, template in reversed(self._templates.values()):
            if key == rest and (values := _replayed(tape, numbers)) is not None:
                if template is None:
                    return None, 0
                plan = Plan(template, values)
                if self._run_bytes(plan) <= limit("arena_bytes"):
                    return plan, plan.held_bytes
        return self._trace(rest, given)

    def _trace(self, rest: Hashable, given: dict[Tensor, Tensor]) -> tuple[Plan | None, int]:
        tape = Tape()
        traced = {t: _substituted(t, one, tape.size, tape.input)[1] for t, one in given.items()}
        try:
            template = self._template(tape, traced)
        except (EmptyOperandError, NoPlanError):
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
            self._templates.add(tape, (rest, tape, template), size)
        return plan, size

    def _run_bytes(self, plan: Plan) -> int:
        return plan.arena_bytes + plan.other_bytes + plan.scratch_bytes * self._machine.threads

    def _template(self, tape: Tape, inputs: dict[Tensor, Tensor]) -> Template:
        machine, segment, resolved = self._machine, self._segment, self._sizer.sized(inputs)
        # Each part reads all of the weights again, so large ones call for large parts.
        budget = machine.bytes_to_split * max(machine.threads, self._store_bytes / 2**22)
        parts = split_batch(segment, resolved, budget)
        planner = Planner(
            machine, segment.store, segment.inputs, parts.narrow(resolved) if parts else resolved
        )
        try:
            self._body.plan(planner)
            template = finish(planner, segment, tape, parts)
        except LayerError as error:
            node = planner.node
            raise InputError(node.explain(error, given_inputs(node, resolved))) from None
        whole = [row._replace(resolved=resolved) for row in template.rows]
        return template._replace(rows=whole) if parts else template


def _substituted(
    declared: Tensor, given: Tensor | None, size: Callable[..., Any], number: Callable[..., Any]
) -> tuple[Hashable, Any]:
    """Passes an input's free sizes and keyed numbers through the functions.

    It returns the rest of what a plan depends on, and the input with their results.
    """
    if given is None:
        return None, None
    value, shape = given.value, given.static_shape
    if value is None:
        own = declared.info.shape or (None,) * len(shape)
        sizes = tuple(n if isinstance(d, int) else size(n) for n, d in zip(shape, own, strict=True))
        return len(shape), Tensor(given.info._replace(shape=sizes), given.name)
    if value.size > MOST_TRACED or not can_trace(given):
        return (shape, value.tobytes()), given
    numbers = list(map(number, value.ravel().tolist()))
    return shape, Tensor(given.info, given.name, array_of(numbers, shape, given.dtype))


def _replayed(tape: Tape, numbers: list[Any]) -> list[Any] | None:
    """Sizes that are at fault are traced, which names the node."""
    try:
        return replay(tape, numbers)
    except (LayerError, Error):
        return None


def _is_ready(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or (value.flags.c_contiguous and value.flags.aligned)

"""Inlined If and Loop, as jumps between the steps of one plan.

A subgraph's steps are added where its node stands, so an iteration costs no return to Python. A
loop's carried values have buffers of their own, to which the body's results are copied.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import TypeVar

from ....network import BOOL, INT64, Layer, Node, layers, require
from ....network.layers.deferred import Expect
from ...element_types import type_refusal
from ...sizing import NoPlanError, ResolvedTensors
from ...views import View
from ..arguments.storage import has_kernel_dtype
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload

L = TypeVar("L", bound=Layer)

# A loop that may end early gets memory for the scan outputs of every iteration, up to this much.
_MOST_SPARE_BYTES = 64 * 2**20


class JumpArgs(Struct):
    """The step jumps, or fails, unless the boolean condition is `expected`."""

    condition: View
    expected: bool


class IterationArgs(Struct):
    """The step adds one to the int64 `iteration`, and jumps back if the loop goes on."""

    iteration: View
    trip_count: View
    goes_on: View


class StackArgs(Struct):
    part: View
    stack: View
    iteration: View
    bytes: int


class ControlWorkload(Workload[L]):
    # Each of these adds a subgraph's steps, and returns its outputs.
    bodies: list[Callable[[Planner, ResolvedTensors, Sequence[View]], list[View]]]


def _condition(plan: Planner, view: View) -> View:
    return plan.cast(plan.reshape(view, ()), BOOL)


def _jump(plan: Planner, unless: View | None = None) -> int:
    """Add a jump whose target is yet to be set, and return its position."""
    plan.step("jump", JumpArgs(condition=unless or plan.number(False, BOOL), expected=True))
    return plan.position - 1


@workload(layers.If)
class IfWorkload(ControlWorkload[layers.If]):
    def plan(self, plan: Planner) -> None:
        inputs = list(map(plan.view, self.node.operands[1:]))
        branches = zip(self.bodies, plan.resolved.bodies[self.node], strict=True)
        # The plan may know the condition, and has then resolved one branch alone.
        taken = [(body, resolved) for body, resolved in branches if resolved is not None]
        if len(taken) == 1:
            results = taken[0][0](plan, taken[0][1], inputs)
            for tensor, result in zip(self.node.outputs, results, strict=True):
                plan.views[tensor] = result
            return
        outputs = list(map(plan.output, self.node.outputs))
        jump = _jump(plan, unless=_condition(plan, plan.view(self.x)))
        for body, resolved in taken:
            for result, output in zip(body(plan, resolved, inputs), outputs, strict=True):
                plan.copy(result, output)
            earlier, jump = jump, _jump(plan) if body is self.bodies[0] else -1
            plan.steps.set_jump_target(earlier, plan.position)


@workload(layers.Loop)
class LoopWorkload(ControlWorkload[layers.Loop]):
    def plan(self, plan: Planner) -> None:
        node, layer, (resolved,) = self.node, self.layer, plan.resolved.bodies[self.node]
        assert resolved is not None
        trip_count, condition, *given = (plan.view(t) if t else None for t in node.inputs)
        inputs = list(filter(None, given))
        states = list(map(plan.output, node.outputs[: layer.carried]))
        iteration, goes_on = plan.new((), INT64), plan.number(True, BOOL)
        trip_count = (
            plan.cast(plan.reshape(trip_count, ()), INT64)
            if trip_count
            else plan.number(2**63 - 1, INT64)
        )
        stacks, counts = self._stacks(plan)
        plan.copy(plan.number(-1, INT64), iteration)
        if condition and not layer.is_counted(node.inputs):
            goes_on = plan.new((), BOOL)
            inputs, states = [_condition(plan, condition), *inputs], [goes_on, *states]
        for first, state in zip(inputs, states, strict=False):
            plan.copy(first, state)
        # The test stands after the body, and the loop is entered by a jump to it.
        start = _jump(plan)
        carried = states[len(states) - layer.carried :]
        later, *results = self.bodies[0](
            plan, resolved, [iteration, goes_on, *carried, *inputs[len(states) :]]
        )
        for part, stack in zip(results[layer.carried :], stacks, strict=True):
            size = part.size * part.dtype.itemsize
            plan.step(
                "stack",
                StackArgs(part=plan.dense(part), stack=stack, iteration=iteration, bytes=size),
            )
        conditions = [_condition(plan, later)] if len(states) > layer.carried else []
        _carry(plan, [*conditions, *results[: layer.carried]], states)
        plan.steps.set_jump_target(start, plan.position)
        plan.step(
            "next_iteration",
            IterationArgs(iteration=iteration, trip_count=trip_count, goes_on=goes_on),
        )
        for stack in stacks:  # The rows of earlier iterations must stay live.
            stack.buffer.first = start
        plan.close_loop(start + 1)
        for count in counts:
            plan.copy(iteration, count)

    def _stacks(self, plan: Planner) -> tuple[list[View], list[View]]:
        """Return the memory of the scan outputs, and their row counts if the loop may end early."""
        tensors = self.node.outputs[self.layer.carried :]
        if not tensors or self.layer.is_counted(self.node.inputs):
            for tensor in tensors:
                plan.sized(tensor).info.check_size(
                    f"stacking the outputs of the loop '{self.node.name}'"
                )
            return list(map(plan.output, tensors)), []
        iterations = max(plan.sized(self.x).integer, 0)
        rooms = [(iterations, *plan.shape(tensor)[1:]) for tensor in tensors]
        if sum(map(prod, rooms)) * 8 > _MOST_SPARE_BYTES:
            raise NoPlanError
        pairs = list(map(plan.output_counted, tensors, rooms))
        return [stack for stack, _ in pairs], [count for _, count in pairs]


def _carry(plan: Planner, results: list[View], states: list[View]) -> None:
    """Copy the results to the states. One that is a view of a state is set aside first."""
    moves, buffers = [], [state.buffer for state in states]
    for result, state in zip(results, states, strict=True):
        if result.key == state.key:
            continue
        source = result
        if result.buffer in buffers:
            source = plan.new(result.shape, result.dtype)
            plan.copy(result, source)
        moves.append((source, state))
    for source, state in moves:
        plan.copy(source, state)


@workload(Expect)
class ExpectWorkload(Workload[Expect]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if has_kernel_dtype(node.operands[0]) else type_refusal(node.operands[0])

    def plan(self, plan: Planner) -> None:
        require(prod(plan.shape(self.x)) == 1, "a condition must have one element")
        args = JumpArgs(condition=_condition(plan, plan.view(self.x)), expected=self.layer.value)
        plan.step("expect", args, fault=self.layer.cause)

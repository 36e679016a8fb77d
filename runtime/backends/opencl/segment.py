"""Plans a segment, runs a plan on the device, and reads the profile from its events."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...network import Array, InputError, LayerError, Node, Tensor, Value
from ...options import Options
from ..backend import Call, Copy, Segment
from ..planning import EmptyOperandError, PlannedSegment, timing
from ..sizing import given_inputs, known_bytes
from .device import Device, Event
from .operands import Constants
from .planner import ClPlan, ClPlanner, Launch, RangeCheck, Step
from .workloads import WORKLOADS, ClWorkload

_UPLOAD, _DOWNLOAD = Copy(to_device=True), Copy(to_device=False)


class DeviceSegment(PlannedSegment[ClPlan]):
    def __init__(self, segment: Segment, device: Device, options: Options) -> None:
        super().__init__(segment, options)
        self._device = device
        self._constants = Constants(device, segment.store)
        self._uploads = [_UPLOAD.of(tensor) for tensor in segment.inputs]
        self._downloads = [_DOWNLOAD.of(tensor) for tensor in segment.outputs]
        self._workloads = {
            node: WORKLOADS[type(node.layer)](node, self._constants)
            for node in segment.nodes
            if node not in segment.folded
        }

    @property
    def weight_bytes(self) -> int:
        return self._constants.size

    def run(self, inputs: Sequence[Any], call: Call) -> list[Value]:
        plan = self._plan_for(inputs)
        if plan is None:
            return self._unplanned(inputs, call)
        outputs = [_result(plan.tensors.get(tensor, tensor)) for tensor in self._segment.outputs]
        checks: list[tuple[RangeCheck, Array]] = []
        with self._device.turn(plan.arena_bytes):
            events = [self._enqueue(step, inputs, outputs, checks) for step in plan.steps]
        self._device.wait(events)
        for check, numbers in checks:
            check.verify(numbers)
        if call.timings is not None:
            self._record(call, plan, events)
        return list(outputs)

    def _enqueue(
        self,
        step: Step,
        inputs: Sequence[Any],
        outputs: list[Array],
        checks: list[tuple[RangeCheck, Array]],
    ) -> Event:
        if isinstance(step, Launch):
            return self._device.launch(step.kernel, step.work_items, step.arguments)
        operand = step.operand
        if isinstance(step, RangeCheck):
            checks.append((step, np.empty(operand.view.shape, operand.view.dtype)))
            return self._device.download(checks[-1][1], None, operand.offset)
        if step.node.layer == _UPLOAD:
            return self._device.upload(np.ascontiguousarray(inputs[step.port]), operand.offset)
        return self._device.download(outputs[step.port], operand.buffer.memory, operand.offset)

    def _make_plan(self, inputs: Sequence[Any]) -> tuple[ClPlan | None, int]:
        resolved = self._sizer.sized(self._sized_inputs(inputs))
        planner = ClPlanner(self._constants, self._uploads, resolved)
        try:
            for planner.node, workload in self._workloads.items():
                _plan_node(planner, workload)
            return planner.finish(self._downloads), known_bytes(resolved)
        except EmptyOperandError:
            return None, 0
        except LayerError as error:
            node = planner.node
            raise InputError(node.explain(error, given_inputs(node, resolved))) from None

    def _record(self, call: Call, plan: ClPlan, events: list[Event]) -> None:
        """A row for each layer and each copy, in the order in which they ran."""
        assert call.timings is not None
        steps: dict[Node, list[int]] = {}
        waiting = iter(self._workloads)
        for index, step in enumerate(plan.steps):
            # The layers without steps, which only made views, go before the next one with steps.
            while step.node not in steps and step.node.layer != _UPLOAD:
                steps[next(waiting, step.node)] = []
            steps.setdefault(step.node, []).append(index)
        for node, own in steps.items():
            kernels = "+".join(dict.fromkeys(plan.steps[index].label for index in own)) or "view"
            nanoseconds = sum(events[i].profile.end - events[i].profile.start for i in own)
            call.timings.append(timing(node, plan.tensors, "opencl", kernels, nanoseconds / 1e9))
            call.live_bytes.append(max((_alive(plan, i) for i in own), key=_total, default={}))
        call.use_arena("opencl", plan.arena_bytes)


def _plan_node(planner: ClPlanner, workload: ClWorkload) -> None:
    node = workload.node
    data = [t for i, t in enumerate(node.inputs) if t and i not in node.layer.sizing_inputs]
    if all(0 in planner.shape(tensor) for tensor in node.outputs):
        for tensor in node.outputs:
            planner.output(tensor)
    elif not workload.takes_empty and any(0 in planner.shape(tensor) for tensor in data):
        raise EmptyOperandError
    else:
        workload.plan(planner)


def _result(tensor: Tensor) -> Array:
    shape: Any = tensor.shape
    return np.empty(shape, tensor.dtype) if tensor.value is None else tensor.value.copy()


def _alive(plan: ClPlan, step: int) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for buffer in plan.buffers:
        if buffer.first <= step <= buffer.last:
            sizes[buffer.name] += buffer.size
    return dict(sizes)


def _total(sizes: dict[str, int]) -> int:
    return sum(sizes.values())

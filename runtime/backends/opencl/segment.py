"""Plans a segment, runs a plan on the device, and reads the profile from its events.

A run enqueues all its steps and waits once. Indices are therefore checked afterwards: a kernel
clamps a wrong one, and the host refuses the run when it has read back what was found.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...network import Array, Node, Tensor, Value
from ...options import Options
from ..backend import Call, Copy, Segment
from ..planning import PlannedSegment, kernel_names, peak_live_bytes, timing
from ..sizing import known_bytes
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
        self._workloads = {n: self._create(n) for n in segment.nodes if n not in segment.folded}

    def _create(self, node: Node) -> ClWorkload:
        return WORKLOADS[type(node.layer)](node, self._constants)

    @property
    def weight_bytes(self) -> int:
        return self._constants.size

    def run(self, inputs: Sequence[Any], call: Call) -> list[Value]:
        plan = self._plan_for(inputs)
        outputs = [_result(plan.tensors.get(tensor, tensor)) for tensor in self._segment.outputs]
        checks: list[tuple[RangeCheck, Array]] = []
        with self._device.enqueuing(plan.arena_bytes):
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

    def _make_plan(self, inputs: Sequence[Any]) -> tuple[ClPlan, int]:
        resolved = self._resolver.sized(self._resolved_inputs(inputs))
        planner = ClPlanner(self._constants, self._uploads, resolved)
        with planner.explaining_errors(resolved):
            for node, workload in self._workloads.items():
                planner.node = node
                if not planner.touches_empty(node):
                    workload.plan(planner)
                    continue
                for lowered in planner.lower_empty(node):
                    (workload if lowered is node else self._create(lowered)).plan(planner)
            return planner.finish(self._downloads), known_bytes(resolved)

    def _record(self, call: Call, plan: ClPlan, events: list[Event]) -> None:
        """Add a row to the profile for each layer and each copy, in the order of the steps."""
        assert call.timings is not None
        steps: dict[Node, list[int]] = {}
        waiting = iter(self._workloads)
        for index, step in enumerate(plan.steps):
            # The layers without steps, which only made views, go before the next one with steps.
            while step.node not in steps and step.node.layer != _UPLOAD:
                steps[next(waiting, step.node)] = []
            steps.setdefault(step.node, []).append(index)
        buffers = [(b.name, b.size, b.first, b.last) for b in plan.buffers]
        for node, indices in steps.items():
            kernels = kernel_names(plan.steps[index].label for index in indices)
            nanoseconds = sum(events[i].profile.end - events[i].profile.start for i in indices)
            call.timings.append(timing(node, plan.tensors, "opencl", kernels, nanoseconds / 1e9))
            call.live_bytes.append(peak_live_bytes(indices, buffers))
        call.use_arena("opencl", plan.arena_bytes)


def _result(tensor: Tensor) -> Array:
    shape: Any = tensor.shape
    return np.empty(shape, tensor.dtype) if tensor.value is None else tensor.array.copy()

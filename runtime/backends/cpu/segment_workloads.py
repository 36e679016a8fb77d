"""A segment's workloads, in running order."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from ...memory.store import WeightStore
from ...network import LayerError, Node, is_static
from ...network.layers.fused import plain_nodes
from ..backend import Segment
from ..planning import EmptyOperandError
from ..sizing import NoPlanError, ResolvedTensors
from ..views import View
from .executor import Machine
from .planning.planner import Planner
from .workloads import Workload
from .workloads.control import ControlWorkload


class SegmentWorkloads:
    def __init__(self, segment: Segment, machine: Machine, store: WeightStore) -> None:
        self._segment, self._machine, self._store = segment, machine, store
        self._workloads = [self._create(n) for n in segment.nodes if n not in segment.folded]

    def _create(self, node: Node) -> Workload[Any]:
        machine, store = self._machine, self._store
        try:
            workload = Workload.create(node, machine, store)
        except LayerError as error:
            raise plain_nodes([node])[0].error(error) from None
        if isinstance(workload, ControlWorkload):
            workload.bodies = [
                SegmentWorkloads(one, machine, store).call for one in self._segment.bodies[node]
            ]
        return workload

    def plan(self, plan: Planner) -> None:
        for workload in self._workloads:
            _add_steps(plan, workload)

    def call(self, plan: Planner, resolved: ResolvedTensors, inputs: Sequence[View]) -> list[View]:
        """As a subgraph. A shape that does not fit is a fault only in a run that gets here."""
        pairs = zip(self._segment.inputs, inputs, strict=True)
        with plan.within(
            resolved, {t: plan.reshape(x, resolved[t].static_shape) for t, x in pairs}
        ):
            try:
                self.plan(plan)
            except LayerError:
                raise NoPlanError from None
            return list(map(plan.view, self._segment.outputs))


def _add_steps(planner: Planner, workload: Workload[Any]) -> None:
    node = workload.node
    has_empty = 0 in chain.from_iterable(map(planner.shape, workload.tensors))
    shapes = list(map(planner.shape, node.outputs))
    if has_empty and shapes and all(0 in shape and is_static(shape) for shape in shapes):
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

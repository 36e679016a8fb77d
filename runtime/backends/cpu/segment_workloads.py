"""Holds a segment's workloads, and has each add its steps to a plan in running order.

This is apart from the segment that runs the plans, because the body of an If or a Loop has
workloads but no plans: its steps go into those of the outer segment.
"""

from collections.abc import Sequence
from typing import Any

from ...memory.store import WeightStore
from ...network import LayerError, Node
from ...network.layers.fused import Fused, plain_nodes
from ..backend import Segment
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
        """Add the steps as those of a subgraph, and return the views of its outputs.

        A shape that does not fit is a fault only in a run that gets here, so no plan is made.
        """
        pairs = zip(self._segment.inputs, inputs, strict=True)
        views = {tensor: plan.reshape(x, resolved[tensor].static_shape) for tensor, x in pairs}
        with plan.within(resolved, views):
            try:
                self.plan(plan)
            except LayerError:
                raise NoPlanError from None
            return list(map(plan.view, self._segment.outputs))


def _add_steps(planner: Planner, workload: Workload[Any]) -> None:
    node = workload.node
    if planner.touches_empty(node):
        _add_lowered(planner, workload)
    elif workload.suits(planner):
        planner.begin(node)
        workload.plan(planner)
    else:
        for part in workload.fallback(planner):
            _add_steps(planner, part)


def _add_lowered(planner: Planner, workload: Workload[Any]) -> None:
    """Add the steps of a node that touches an empty tensor. A fused one is taken apart first."""
    node = workload.node
    if isinstance(node.layer, Fused) and 0 in planner.shape(node.output):
        planner.begin(node)
        planner.output(node.output)
    elif isinstance(node.layer, Fused):
        for inner in node.layer.body.nodes:
            _add_steps(planner, workload.part(inner))
    else:
        planner.begin(node)
        for lowered in planner.lower_empty(node):
            if lowered is node:
                workload.plan(planner)
            else:
                Workload.create(lowered, workload.machine, workload.store).plan(planner)

"""Lowers an optimized graph to the schedule that runs: it assigns the nodes, and then fuses them.

The engine compiles a schedule, and `nncli inspect` prints one, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count
from typing import NamedTuple

from ..backends import Backend, Segment
from ..memory.store import WeightStore
from ..network import Graph, Node, Tensor
from .assignment import ENGINE, PLANNER, Assignment, assign
from .variables import StateBorder, with_state_at_border


class SegmentStage(NamedTuple):
    """A backend runs this segment, whose nodes it has fused."""

    backend: Backend
    segment: Segment
    # The engine runs these nodes instead, for inputs on which inlined control flow has no plan.
    unfused: list[Node]


class EngineStage(NamedTuple):
    """The engine runs this node of control flow or state, with a schedule for each subgraph."""

    node: Node
    subgraphs: list[Schedule]


class Placement(NamedTuple):
    """This says where a node runs."""

    # It is a backend's name, PLANNER or ENGINE. It is None if every backend refuses the node.
    runs_on: str | None
    segment: Segment | None = None


@dataclass
class Schedule:
    inputs: list[Tensor]
    outputs: list[Tensor]
    stages: list[SegmentStage | EngineStage]
    border: StateBorder | None
    # For each node that no backend takes, this has each backend's reason. Subgraphs have their own.
    refused: dict[Node, dict[str, str]]

    def all_refused(self) -> dict[Node, dict[str, str]]:
        """Return the refused nodes of this schedule, and of its loops and branches."""
        inner = (
            s for stage in self.stages if isinstance(stage, EngineStage) for s in stage.subgraphs
        )
        return self.refused | {
            node: why for one in inner for node, why in one.all_refused().items()
        }

    def as_graph(self) -> tuple[Graph, dict[Node, Placement]]:
        """Return the fused nodes in running order, and where each runs."""
        placements = dict.fromkeys(self.refused, Placement(None))
        nodes = [node for stage in self.stages for node in _nodes_of(stage, placements)]
        for refused in reversed(self.refused):
            reads = (not set(node.operands).isdisjoint(refused.outputs) for node in nodes)
            nodes.insert(next(compress(count(), reads), len(nodes)), refused)
        return Graph(self.inputs, self.outputs, nodes), placements


def schedule(
    graph: Graph, backends: Sequence[Backend], store: WeightStore, inline_control: bool = True
) -> Schedule:
    """Assign and fuse the graph, which stays unchanged. No weights are packed yet."""
    graph, border = with_state_at_border(graph)
    for backend in backends:
        backend.survey(graph)
    assignment = assign(graph, backends, inline_control)
    stages = list(_fused_stages(assignment, backends, store))
    return Schedule(graph.inputs, graph.outputs, stages, border, assignment.refused)


def _fused_stages(
    assignment: Assignment, backends: Sequence[Backend], store: WeightStore
) -> Iterator[SegmentStage | EngineStage]:
    for stage in assignment.stages:
        if isinstance(stage, Node):
            yield EngineStage(stage, [schedule(one, backends, store) for one in stage.subgraphs])
            continue
        backend, segment = stage
        segment.store, unfused = store, segment.nodes.copy()
        backend.fuse(segment)
        yield SegmentStage(backend, segment, unfused)


def _nodes_of(stage: SegmentStage | EngineStage, placements: dict[Node, Placement]) -> list[Node]:
    if isinstance(stage, SegmentStage):
        return list(_segment_nodes(stage.backend, stage.segment, stage.segment, placements))
    subgraphs = []
    for graph, inner_placements in map(Schedule.as_graph, stage.subgraphs):
        subgraphs.append(graph)
        placements |= inner_placements
    node = _with_subgraphs(stage.node, subgraphs)
    placements[node] = Placement(ENGINE)
    return [node]


def _segment_nodes(
    backend: Backend, outermost: Segment, segment: Segment, placements: dict[Node, Placement]
) -> Iterator[Node]:
    for node in segment.nodes:
        bodies = [
            Graph(one.inputs, one.outputs, [*_segment_nodes(backend, outermost, one, placements)])
            for one in segment.bodies.get(node, ())
        ]
        shown = _with_subgraphs(node, bodies)
        placements[shown] = Placement(
            PLANNER if node in segment.folded else backend.name, outermost
        )
        yield shown


def _with_subgraphs(node: Node, subgraphs: list[Graph]) -> Node:
    if not subgraphs:
        return node
    fields = [name for name, value in vars(node.layer).items() if isinstance(value, Graph)]
    return replace(node, layer=replace(node.layer, **dict(zip(fields, subgraphs, strict=True))))

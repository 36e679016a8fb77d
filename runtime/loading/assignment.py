"""Backend assignment: decides where each node runs, and cuts the graph into segments.

The nodes are taken in running order, and the first of these rules that fits a node places it.

1. An If or a Loop is inlined in a segment of the first backend, as jumps between its steps, if that
   backend can do so and each subgraph fits one segment. Any other control flow, and every layer
   with state, is run by the engine in Python, between two segments. variables.py has already moved
   the layers with state to the graph's ends, where it could.
2. Shape arithmetic is a pure node whose operands the plan knows. It stays with the current backend
   where that is possible, so that it does not cut the segment. A backend that plans folds it, which
   means that it is evaluated for each new set of input shapes, and not in each run.
3. Any other node goes to the first backend in the user's list that has no refusal for it.

A segment holds consecutive nodes of one backend. Since a plan sizes all its tensors in advance, a
segment also ends where a shape depends on a value that only running the segment can tell.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..backends import Backend, Segment
from ..backends.element_types import is_movable
from ..backends.shape_arithmetic import MOST_TRACED
from ..network import Graph, Node, Tensor, is_static, layers
from .plan_time import PlanTimeValues, can_fold, has_at_most, reads_only_a_shape

# Reports use these names, beside the backends', for folded nodes and for those that Python runs.
PLANNER, ENGINE = "planner", "engine"


class AssignedSegment(NamedTuple):
    backend: Backend
    segment: Segment


@dataclass
class Assignment:
    # These are in running order. A bare node is control flow or state, which the engine runs.
    stages: list[AssignedSegment | Node] = field(default_factory=list)
    # For each node that no backend takes, this has each backend's reason.
    refused: dict[Node, dict[str, str]] = field(default_factory=dict)


def assign(graph: Graph, backends: Sequence[Backend], inline_control: bool = True) -> Assignment:
    """Place the graph's nodes. Without `inline_control`, the engine runs every If and Loop."""
    return _Assigner(graph, backends, PlanTimeValues.of_graph(graph), inline_control).assign()


def where_nodes_run(graph: Graph, backends: Sequence[Backend]) -> dict[Node, str]:
    """Return a backend's name, PLANNER or ENGINE for each accepted node, in subgraphs too."""
    found: dict[Node, str] = {}

    def add_segment(backend: Backend, segment: Segment) -> None:
        for node in segment.nodes:
            found[node] = PLANNER if node in segment.folded else backend.name
            for body in segment.bodies.get(node, ()):
                add_segment(backend, body)

    for stage in assign(graph, backends).stages:
        if isinstance(stage, Node):
            found[stage] = ENGINE
            for subgraph in stage.subgraphs:
                found.update(where_nodes_run(subgraph, backends))
        else:
            add_segment(*stage)
    return found


class _Assigner:
    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        plan_time: PlanTimeValues,
        inline_control: bool,
    ) -> None:
        self._graph, self._backends, self._plan_time = graph, backends, plan_time
        self._may_inline = inline_control and backends[0].runs_control
        self._assignment = Assignment()
        self._backend: Backend | None = None
        self._segment = Segment()
        # The current segment's plan evaluates the first of these, and its runs compute the second.
        self._folded, self._computed = set[Tensor](), set[Tensor]()

    def assign(self) -> Assignment:
        for node in self._graph.nodes:
            if isinstance(node.layer, layers.Control):
                self._place_control(node)
            elif self._is_shape_arithmetic(node):
                self._place_shape_arithmetic(node)
            elif backend := self._first_backend_for(node):
                self._add_to_segment(backend, node)
        _connect_segments(self._graph, self._assignment)
        return self._assignment

    # Rule 1: control flow and state.

    def _place_control(self, node: Node) -> None:
        if not (self._may_inline and self._inline_control_flow(node)):
            self._end_segment()
            self._assignment.stages.append(node)

    def _inline_control_flow(self, node: Node) -> bool:
        """Keep an If or a Loop inside a segment, and return whether that was possible.

        Each subgraph must fit one segment, and no shape in it may depend on the iteration.
        """
        layer = node.layer
        if not isinstance(layer, layers.If | layers.Loop) or not _can_be_jumps(node, layer):
            return False
        captured, bodies, needed = node.inputs[layer.first_captured :], [], []
        for subgraph in node.subgraphs:
            # The captured tensors are the subgraph's last inputs.
            pairs = zip(reversed(subgraph.inputs), reversed(captured), strict=False)
            known = {inner: outer for inner, outer in pairs if outer and self._is_known(outer)}
            plan_time = PlanTimeValues.of_inlined_subgraph(subgraph, known)
            body = self._as_one_segment(subgraph, plan_time)
            if body is None:
                return False
            bodies.append(body)
            needed += [known[tensor] for tensor in body.key_inputs]
        # A known condition leaves one branch to plan, and a trip count sizes the scan outputs.
        first = node.inputs[0]
        is_known_branch = isinstance(layer, layers.If) and first and self._is_known(first)
        if first and (is_known_branch or _has_scan_outputs(node)):
            needed.append(first)
        self._append(self._backends[0], node, needed)
        self._segment.bodies[node] = bodies
        if _has_data_dependent_shape(node):
            self._end_segment()
        return True

    def _as_one_segment(self, subgraph: Graph, plan_time: PlanTimeValues) -> Segment | None:
        """Return the subgraph as one segment of the first backend, or None if it needs more."""
        if any(map(_has_data_dependent_shape, subgraph.nodes)):
            return None
        inner = _Assigner(subgraph, self._backends, plan_time, inline_control=True).assign()
        match inner.stages:
            case [] if not inner.refused:
                body = Segment()
            case [AssignedSegment(backend, body)] if not inner.refused:
                if backend is not self._backends[0]:
                    return None
            case _:
                return None
        body.inputs, body.outputs = subgraph.inputs, subgraph.outputs
        # Any other key is the iteration counter or a carried value, which changes as the loop runs.
        return body if body.key_inputs <= plan_time.possible_keys else None

    # Rule 2: shape arithmetic.

    def _is_shape_arithmetic(self, node: Node) -> bool:
        known = map(self._is_known, node.operands)
        return can_fold(node) and (reads_only_a_shape(node) or all(known))

    def _is_known(self, tensor: Tensor) -> bool:
        """Return whether the current segment's plan can know the tensor's value.

        It knows constants and what it folds. Of the tensors that come from outside, it may know the
        small integers that derive from shapes, or from inputs that decide a shape. It never knows
        what depends on the data, unless a node's shape forces `_append` to make that a key input.
        """
        if tensor.value is not None or tensor in self._folded:
            return True
        return tensor not in self._computed and tensor in self._plan_time.possible_keys

    def _place_shape_arithmetic(self, node: Node) -> None:
        backend = self._backend_without_a_cut(node) or self._first_backend_for(node)
        if backend is None:
            return
        if backend.plans and (self._is_worth_folding(node) or backend.refusal(node) is not None):
            operands = [] if reads_only_a_shape(node) else node.operands
            self._append(backend, node, operands, is_folded=True)
        else:
            self._add_to_segment(backend, node)

    def _backend_without_a_cut(self, node: Node) -> Backend | None:
        """Return the backend that can take shape arithmetic without a new segment, if any can."""
        current, first = self._backend, self._backends[0]
        if current is None:
            return first if first.plans else None
        return current if current.plans or current.refusal(node) is None else None

    def _is_worth_folding(self, node: Node) -> bool:
        """Return False for what grows with the input, such as a mask, which plans must not keep."""
        is_small = all(has_at_most(tensor, MOST_TRACED) for tensor in node.outputs)
        is_needed = not self._plan_time.needed.isdisjoint(node.outputs)
        return is_small or is_needed or reads_only_a_shape(node)

    # Rule 3: all other nodes.

    def _first_backend_for(self, node: Node) -> Backend | None:
        """Return the first backend that accepts the node, or record why none does."""
        reasons = {}
        for backend in self._backends:
            reason = backend.refusal(node)
            if reason is None:
                return backend
            reasons[backend.name] = reason
        self._assignment.refused[node] = reasons
        return None

    # Segments.

    def _add_to_segment(self, backend: Backend, node: Node) -> None:
        """Have the backend compute the node in each run."""
        shape_inputs = map(node.input, node.layer.sizing_inputs if backend.plans else ())
        self._append(backend, node, list(filter(None, shape_inputs)))
        if backend.plans and node.layer.sized_by_data:
            self._end_segment()

    def _append(
        self, backend: Backend, node: Node, needed: list[Tensor], is_folded: bool = False
    ) -> None:
        """Add a node that can be planned only with the values of the `needed` tensors.

        If the current segment computes one of them at run time, the node starts a new segment.
        Those that come from outside the segment become key inputs.
        """
        if backend is not self._backend or not self._computed.isdisjoint(needed):
            self._end_segment()
            self._backend = backend
            self._assignment.stages.append(AssignedSegment(backend, self._segment))
        segment = self._segment
        segment.nodes.append(node)
        segment.key_inputs.update(t for t in needed if t.value is None and t not in self._folded)
        if is_folded:
            segment.folded.add(node)
        (self._folded if is_folded else self._computed).update(node.outputs)

    def _end_segment(self) -> None:
        self._backend, self._segment = None, Segment()
        self._folded, self._computed = set(), set()


def _has_scan_outputs(node: Node) -> bool:
    return isinstance(node.layer, layers.Loop) and node.layer.has_scan_outputs


def _has_data_dependent_shape(node: Node) -> bool:
    """Return whether only running the node tells an output's size, as with NonZero."""
    if isinstance(layer := node.layer, layers.Loop):
        return layer.has_scan_outputs and not layer.is_counted(node.inputs)
    return layer.sized_by_data


def _can_be_jumps(node: Node, layer: layers.If | layers.Loop) -> bool:
    """Return whether the dtypes and the known shapes allow an If or a Loop within one plan.

    A plan may still find that shapes differ by branch or by iteration. The engine then runs the
    node for those input shapes.
    """
    ports = [t for graph in node.subgraphs for t in (*graph.inputs, *graph.outputs)]
    if any(t.info.sequence or not is_movable(t) for t in (*node.operands, *ports)):
        return False
    if isinstance(layer, layers.If):
        return None not in node.inputs and _is_boolean(node.operands[0])
    trip_count, condition, *values = node.inputs
    if condition and not (_is_boolean(condition) and _is_boolean(layer.body.outputs[0])):
        return False
    if trip_count is not None and trip_count.dtype.kind != "i":
        return False
    # Scan outputs get their memory in advance, which takes a trip count.
    if trip_count is None and layer.has_scan_outputs:
        return False
    # A carried value that enters with a static shape and loses it in the body is growing.
    return all(
        outer is not None and (is_static(inner.info.shape) or not is_static(outer.info.shape))
        for outer, inner in zip(values, layer.body.inputs[2:], strict=True)
    )


def _is_boolean(condition: Tensor) -> bool:
    return condition.dtype.kind == "b"


def _connect_segments(graph: Graph, assignment: Assignment) -> None:
    """Give each segment its inputs and outputs: the tensors that cross its border."""
    read_later = set(graph.outputs)
    for stage in reversed(assignment.stages):
        if isinstance(stage, Node):
            read_later.update(stage.operands)
            continue
        segment = stage.segment
        made = dict.fromkeys(tensor for node in segment.nodes for tensor in node.outputs)
        read = dict.fromkeys(tensor for node in segment.nodes for tensor in node.operands)
        segment.outputs = [tensor for tensor in made if tensor in read_later]
        segment.inputs = [tensor for tensor in read if tensor not in made and tensor.value is None]
        read_later.update(segment.inputs)

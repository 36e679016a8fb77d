"""Gives each node to a backend, and cuts the network into segments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from ..backends import Backend, Segment
from ..backends.element_types import is_movable
from ..backends.shape_arithmetic import MOST_TRACED
from ..network import Graph, Node, Tensor, is_static, layers

# A plan may depend on the values of an integer tensor of up to this many elements.
_LARGEST_KEY = 16


@dataclass
class Assignment:
    """The stages in running order: a backend's segment, or a node of control flow or state."""

    stages: list[tuple[Backend, Segment] | Node] = field(default_factory=list)
    # The nodes that no backend takes, with each backend's reason.
    refused: dict[Node, dict[str, str]] = field(default_factory=dict)


def assign(graph: Graph, backends: Sequence[Backend], nests: bool = False) -> Assignment:
    """Each node goes to the first backend that accepts it.

    Shape arithmetic is the exception. A backend that plans evaluates it once for each set of
    input shapes, so it neither needs a workload nor ends a segment.

    With `nests`, an If or a Loop stays within a segment if each subgraph can be one segment too.
    """
    deciding = _deciding(graph, set(filter(_is_small_integer, graph.inputs)))
    keyable = filter(_is_small_integer, _derived(graph, deciding.intersection(graph.inputs)))
    return _Assigner(backends, deciding, set(keyable), nests).assign(graph)


class _Assigner:
    def __init__(
        self, backends: Sequence[Backend], deciding: set[Tensor], keyable: set[Tensor], nests: bool
    ) -> None:
        self.assignment, self._backends = Assignment(), backends
        self._deciding, self._keyable = deciding, keyable
        self._nests = nests and backends[0].runs_control
        self._end_segment()

    def assign(self, graph: Graph) -> Assignment:
        for node in graph.nodes:
            if not isinstance(node.layer, layers.Control):
                self._add(node)
            elif not (self._nests and self._nest(node)):
                self.assignment.stages.append(node)
                self._end_segment()
        _connect(graph, self.assignment)
        return self.assignment

    def _end_segment(self) -> None:
        self._backend: Backend | None = None
        self._segment = Segment()
        # The tensors that this segment makes, and whether its plan knows their values.
        self._made: dict[Tensor, bool] = {}

    def _add(self, node: Node) -> None:
        of_shapes = self._is_shape_arithmetic(node)
        backend = (self._evaluator(node) if of_shapes else None) or self._first_supporting(node)
        if backend is None:
            return
        # What grows with the input, such as a mask, is better computed by each run than kept.
        planned = of_shapes and backend.plans
        planned = planned and (self._serves_the_plan(node) or backend.refusal(node) is not None)
        sizing = map(node.input, node.layer.sizing_inputs if backend.plans else ())
        self._append(backend, node, list(filter(None, sizing)), planned)
        if node.layer.sized_by_data and backend.plans and not planned:
            self._end_segment()

    def _nest(self, node: Node) -> bool:
        layer = node.layer
        if not isinstance(layer, layers.If | layers.Loop) or not _may_be_steady(node, layer):
            return False
        fixed, bodies, sizing = node.inputs[layer.first_fixed :], [], []
        for graph in node.subgraphs:
            outer = dict(zip(graph.inputs[::-1], fixed[::-1], strict=False))
            known = {own: given for own, given in outer.items() if given and self._is_known(given)}
            if not (body := self._as_one_segment(graph, set(filter(_is_small_integer, known)))):
                return False
            bodies.append(body)
            sizing += [known[tensor] for tensor in body.key_inputs]
        first, stacks = node.inputs[0], isinstance(layer, layers.Loop) and layer.stacks
        if first and (stacks or (isinstance(layer, layers.If) and self._is_known(first))):
            sizing.append(first)
        self._append(self._backends[0], node, sizing, planned=False)
        self._segment.bodies[node] = bodies
        if _is_sized_by_data(node):
            self._end_segment()
        return True

    def _as_one_segment(self, graph: Graph, known: set[Tensor]) -> Segment | None:
        if any(map(_is_sized_by_data, graph.nodes)):
            return None
        deciding = _deciding(graph, known)
        inner = _Assigner(self._backends, deciding, known, nests=True).assign(graph)
        (stage, *others) = inner.stages or [(self._backends[0], Segment())]
        if others or inner.refused or isinstance(stage, Node) or stage[0] is not self._backends[0]:
            return None
        body = stage[1]
        body.inputs, body.outputs = graph.inputs, graph.outputs
        return body if body.key_inputs <= known else None

    def _append(self, backend: Backend, node: Node, sizing: list[Tensor], planned: bool) -> None:
        if backend is not self._backend or any(self._made.get(t) is False for t in sizing):
            self._end_segment()
            self._backend = backend
            self.assignment.stages.append((backend, self._segment))
        segment = self._segment
        segment.nodes.append(node)
        if planned:
            segment.folded.add(node)
            sizing = [] if isinstance(node.layer, layers.ShapeOf) else node.operands
        segment.key_inputs.update(t for t in sizing if t.value is None and t not in self._made)
        self._made.update(dict.fromkeys(node.outputs, planned))

    def _is_known(self, tensor: Tensor) -> bool:
        return tensor.value is not None or self._made.get(tensor, tensor in self._keyable)

    def _is_shape_arithmetic(self, node: Node) -> bool:
        known = map(self._is_known, node.operands)
        return _can_fold(node) and (isinstance(node.layer, layers.ShapeOf) or all(known))

    def _serves_the_plan(self, node: Node) -> bool:
        small = all(_has_at_most(tensor, MOST_TRACED) for tensor in node.outputs)
        decides = not self._deciding.isdisjoint(node.outputs)
        return small or decides or isinstance(node.layer, layers.ShapeOf)

    def _evaluator(self, node: Node) -> Backend | None:
        """The backend that takes shape arithmetic without ending a segment, if there is one."""
        if self._backend is None:
            return self._backends[0] if self._backends[0].plans else None
        return self._backend if self._backend.plans or self._backend.refusal(node) is None else None

    def _first_supporting(self, node: Node) -> Backend | None:
        reasons = {}
        for backend in self._backends:
            reason = backend.refusal(node)
            if reason is None:
                return backend
            reasons[backend.name] = reason
        self.assignment.refused[node] = reasons
        return None


def _can_fold(node: Node) -> bool:
    tensors = (*node.operands, *node.outputs)
    return node.layer.pure and not any(tensor.info.sequence for tensor in tensors)


def _has_at_most(tensor: Tensor, elements: int) -> bool:
    return is_static(shape := tensor.info.shape) and prod(shape) <= elements


def _is_small_integer(tensor: Tensor) -> bool:
    small = _has_at_most(tensor, _LARGEST_KEY)
    return small and tensor.dtype.kind in "ib" and not tensor.quantization


def _is_sized_by_data(node: Node) -> bool:
    if isinstance(layer := node.layer, layers.Loop):
        return layer.stacks and not layer.is_counted(node.inputs)
    return layer.sized_by_data


def _may_be_steady(node: Node, layer: layers.If | layers.Loop) -> bool:
    """Whether only a plan could find that its shapes change from turn to turn, or by branch."""
    ports = [t for graph in node.subgraphs for t in (*graph.inputs, *graph.outputs)]
    if any(t.info.sequence or not is_movable(t) for t in (*node.operands, *ports)):
        return False
    if isinstance(layer, layers.If):
        return None not in node.inputs and _is_boolean(node.operands[0])
    limit, first_condition = node.inputs[:2]
    if first_condition and not all(map(_is_boolean, (first_condition, layer.body.outputs[0]))):
        return False
    if None in node.inputs[2:] or (limit.dtype.kind != "i" if limit else layer.stacks):
        return False
    firsts = zip(node.operands[-len(node.inputs[2:]) :], layer.body.inputs[2:], strict=False)
    return all(is_static(own.info.shape) for first, own in firsts if is_static(first.info.shape))


def _is_boolean(condition: Tensor) -> bool:
    """A plan jumps only on those. The engine takes a condition of any other type."""
    return condition.dtype.kind == "b"


def _deciding(graph: Graph, known: set[Tensor]) -> set[Tensor]:
    """The derived tensors that give a size or choose a branch, and their sources."""
    derived, deciding = _derived(graph, known), set[Tensor]()
    for node in reversed(graph.nodes):
        places = (0,) if isinstance(node.layer, layers.If) else node.layer.sizing_inputs
        deciding.update(t for t in map(node.input, places) if t and t in derived)
        if not isinstance(node.layer, layers.ShapeOf) and not deciding.isdisjoint(node.outputs):
            deciding.update(node.operands)
    return deciding


def _derived(graph: Graph, known: set[Tensor]) -> set[Tensor]:
    """The known inputs, and what is computed from nothing but them, shapes and constants."""
    derived = set(known)
    for node in filter(_can_fold, graph.nodes):
        from_shapes = all(t.value is not None or t in derived for t in node.operands)
        if from_shapes or isinstance(node.layer, layers.ShapeOf):
            derived.update(node.outputs)
    return derived


def _connect(graph: Graph, assignment: Assignment) -> None:
    """Work out what crosses each segment's border."""
    needed = set(graph.outputs)
    for stage in reversed(assignment.stages):
        if isinstance(stage, Node):
            needed.update(stage.operands)
            continue
        segment = stage[1]
        made = dict.fromkeys(tensor for node in segment.nodes for tensor in node.outputs)
        read = dict.fromkeys(tensor for node in segment.nodes for tensor in node.operands)
        segment.outputs = [tensor for tensor in made if tensor in needed]
        segment.inputs = [tensor for tensor in read if tensor not in made and tensor.value is None]
        needed.update(segment.inputs)

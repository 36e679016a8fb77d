"""Gives each node to a backend, and cuts the network into segments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from ..backends import Backend, Segment
from ..network import Network, Node, Tensor, is_static, layers

# A plan may depend on the values of an integer tensor of up to this many elements.
_LARGEST_KEY = 16


@dataclass
class Assignment:
    """The stages in running order: a backend's segment, or a node of control flow or state."""

    stages: list[tuple[Backend, Segment] | Node] = field(default_factory=list)
    # The nodes that no backend takes, with each backend's reason.
    refused: dict[Node, dict[str, str]] = field(default_factory=dict)


def assign(network: Network, backends: Sequence[Backend]) -> Assignment:
    """Each node goes to the first backend that accepts it.

    Shape arithmetic is the exception. A backend that plans evaluates it once for each set of
    input shapes, so it neither needs a workload nor ends a segment.
    """
    assigner = _Assigner(backends, _keyable(network))
    for node in network.nodes:
        assigner.add(node)
    _connect(network, assigner.assignment)
    return assigner.assignment


class _Assigner:
    def __init__(self, backends: Sequence[Backend], keyable: set[Tensor]) -> None:
        self.assignment, self._backends, self._keyable = Assignment(), backends, keyable
        self._end_segment()

    def _end_segment(self) -> None:
        self._backend: Backend | None = None
        self._segment = Segment()
        # The tensors that this segment makes, and whether its plan knows their values.
        self._made: dict[Tensor, bool] = {}

    def add(self, node: Node) -> None:
        if isinstance(node.layer, layers.Control):
            self.assignment.stages.append(node)
            self._end_segment()
            return
        of_shapes = self._is_shape_arithmetic(node)
        backend = (self._evaluator(node) if of_shapes else None) or self._first_supporting(node)
        if backend is None:
            return
        sizing = list(
            filter(None, map(node.input, node.layer.sizing_inputs if backend.plans else ()))
        )
        if backend is not self._backend or any(self._made.get(t) is False for t in sizing):
            self._end_segment()
            self._backend = backend
            self.assignment.stages.append((backend, self._segment))
        self._append(node, sizing, planned=of_shapes and backend.plans)
        if node.layer.sized_by_data and backend.plans:
            self._end_segment()

    def _append(self, node: Node, sizing: list[Tensor], planned: bool) -> None:
        segment = self._segment
        segment.nodes.append(node)
        if planned:
            segment.planned.add(node)
            sizing = [] if isinstance(node.layer, layers.ShapeOf) else node.operands
        segment.keyed.update(t for t in sizing if t.value is None and t not in self._made)
        self._made.update(dict.fromkeys(node.outputs, planned))

    def _is_shape_arithmetic(self, node: Node) -> bool:
        known = (
            t.value is not None or self._made.get(t, t in self._keyable) for t in node.operands
        )
        return _can_fold(node) and (isinstance(node.layer, layers.ShapeOf) or all(known))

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


def _is_small_integer(tensor: Tensor) -> bool:
    shape = tensor.info.shape
    small = is_static(shape) and prod(shape) <= _LARGEST_KEY
    return small and tensor.dtype.kind in "ib" and not tensor.quantization


def _keyable(network: Network) -> set[Tensor]:
    """Small integer tensors that say how large things are, or which branch to take.

    They are those computed from shapes, and the inputs that such a decision is computed from.
    """
    deciding: set[Tensor | None] = set()
    for node in reversed(network.nodes):
        deciding.update(
            map(node.input, (0,) if isinstance(node.layer, layers.If) else node.layer.sizing_inputs)
        )
        reads_values = not isinstance(node.layer, layers.ShapeOf)
        if _can_fold(node) and reads_values and deciding & {*node.outputs}:
            deciding.update(node.operands)
    derived = {
        tensor for tensor in network.inputs if tensor in deciding and _is_small_integer(tensor)
    }
    for node in filter(_can_fold, network.nodes):
        from_shapes = all(t.value is not None or t in derived for t in node.operands)
        if from_shapes or isinstance(node.layer, layers.ShapeOf):
            derived.update(node.outputs)
    return set(filter(_is_small_integer, derived))


def _connect(network: Network, assignment: Assignment) -> None:
    """Work out what crosses each segment's border."""
    needed = set(network.outputs)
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

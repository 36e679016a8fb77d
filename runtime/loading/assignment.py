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
    assignment = Assignment()
    keyable = _keyable(network)
    planner = backends[0] if backends[0].plans else None
    backend: Backend | None = None
    segment = Segment()
    known: dict[Tensor, bool] = {}  # for each tensor made in this segment: is it known to the plan?

    def is_known(tensor: Tensor) -> bool:
        return tensor.value is not None or known.get(tensor, tensor in keyable)

    for node in network.nodes:
        if isinstance(node.layer, layers.Control):
            assignment.stages.append(node)
            backend, known = None, {}
            continue
        foreseeable = _can_fold(node) and (
            isinstance(node.layer, layers.ShapeOf) or all(map(is_known, node.operands))
        )
        if foreseeable and backend is not None:
            chosen = backend if backend.plans or backend.refusal(node) is None else None
        else:
            chosen = planner if foreseeable else None
        chosen = chosen or _first_supporting(node, backends, assignment)
        if chosen is None:
            continue
        planned = foreseeable and chosen.plans
        sizing = [t for t in map(node.input, node.layer.sizing_inputs) if t] if chosen.plans else []
        if chosen is not backend or any(known.get(tensor) is False for tensor in sizing):
            backend, segment, known = chosen, Segment(), {}
            assignment.stages.append((backend, segment))
        if planned:
            segment.planned.add(node)
            sizing = [] if isinstance(node.layer, layers.ShapeOf) else node.operands
        segment.nodes.append(node)
        segment.keyed.update(t for t in sizing if t.value is None and t not in known)
        known.update(dict.fromkeys(node.outputs, planned))
    _connect(network, assignment)
    return assignment


def _first_supporting(
    node: Node, backends: Sequence[Backend], assignment: Assignment
) -> Backend | None:
    reasons = {}
    for backend in backends:
        reason = backend.refusal(node)
        if reason is None:
            return backend
        reasons[backend.name] = reason
    assignment.refused[node] = reasons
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
        if (
            _can_fold(node)
            and not isinstance(node.layer, layers.ShapeOf)
            and deciding & {*node.outputs}
        ):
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

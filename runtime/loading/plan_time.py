"""Finds the tensors whose values a plan can know, and those that it has to know.

A backend that plans sizes every tensor of a segment before it runs the first node. Exporters
compute the target of a Reshape or the bounds of a Slice inside the graph, so the plan must evaluate
that shape arithmetic first. This analysis tells `assignment.py` which nodes those are.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from ..network import Graph, Node, Tensor, is_static, layers

# A plan may be specialized on the value of an integer tensor of up to this many elements.
_MAX_KEY_ELEMENTS = 16


class PlanTimeValues(NamedTuple):
    """These two sets describe one graph."""

    # These tensors decide a shape or choose a branch, directly or through later shape arithmetic.
    needed: set[Tensor]
    # A segment that reads one of these may make its value part of its plans' key.
    possible_keys: set[Tensor]

    @classmethod
    def of_graph(cls, graph: Graph) -> PlanTimeValues:
        """Analyze a graph whose caller supplies its inputs.

        An integer input is a possible key only if a shape depends on it. Otherwise a token id, say,
        would call for a new plan in every run.
        """
        needed = _needed_at_plan_time(graph, _small_integers(graph.inputs))
        computable = _computable_at_plan_time(graph, needed.intersection(graph.inputs))
        return cls(needed, _small_integers(computable))

    @classmethod
    def of_inlined_subgraph(cls, graph: Graph, known_inputs: Iterable[Tensor]) -> PlanTimeValues:
        """Analyze a subgraph, given those of its inputs that the enclosing plan knows."""
        keys = _small_integers(known_inputs)
        return cls(_needed_at_plan_time(graph, keys), keys)


def can_fold(node: Node) -> bool:
    """Return whether the node's result could be computed ahead of a run, were its inputs known."""
    tensors = (*node.operands, *node.outputs)
    return node.layer.pure and not any(tensor.info.sequence for tensor in tensors)


def reads_only_a_shape(node: Node) -> bool:
    return isinstance(node.layer, layers.ShapeOf)


def has_at_most(tensor: Tensor, elements: int) -> bool:
    return is_static(shape := tensor.info.shape) and prod(shape) <= elements


def _small_integers(tensors: Iterable[Tensor]) -> set[Tensor]:
    integers = (t for t in tensors if t.dtype.kind in "ib" and not t.quantization)
    return {tensor for tensor in integers if has_at_most(tensor, _MAX_KEY_ELEMENTS)}


def _computable_at_plan_time(graph: Graph, known_inputs: set[Tensor]) -> set[Tensor]:
    """Return the known inputs, and all that is computed from only them, shapes and constants."""
    computable = set(known_inputs)
    for node in filter(can_fold, graph.nodes):
        has_operands = all(t.value is not None or t in computable for t in node.operands)
        if has_operands or reads_only_a_shape(node):
            computable.update(node.outputs)
    return computable


def _needed_at_plan_time(graph: Graph, known_inputs: set[Tensor]) -> set[Tensor]:
    """Return the computable tensors that decide a shape or a branch, and their own operands."""
    computable, needed = _computable_at_plan_time(graph, known_inputs), set[Tensor]()
    for node in reversed(graph.nodes):
        indices = (0,) if isinstance(node.layer, layers.If) else node.layer.sizing_inputs
        needed.update(t for t in map(node.input, indices) if t and t in computable)
        if not reads_only_a_shape(node) and not needed.isdisjoint(node.outputs):
            needed.update(node.operands)
    return needed

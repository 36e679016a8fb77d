"""Infer what a model's inputs and outputs mean from the layers next to them.

This is the card's weakest source, and the only one for a model that comes without other files.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, TypeAlias

from ..runtime.network import UNBOUNDED, Graph, Node, Symbol, Tensor, layers

Ending: TypeAlias = Literal["softmax", "log softmax", "sigmoid", "linear"]

_KEEP_VALUES = (layers.Cast, layers.Reshaping, layers.Movement)
_KEEP_LOGITS = (layers.Conversion, layers.Reshaping, layers.Transpose)


class GraphFacts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def decided_sizes(self) -> dict[Symbol, int]:
        """Return the free sizes that can have one value only, since a layer's weights fix it."""
        sizes: dict[Symbol, int] = {}
        for node in self._graph.nodes:
            if isinstance(node.layer, layers.Weighted):
                data, weights = (tensor.info.shape for tensor in node.operands[:2])
                if data and weights and isinstance(data[-1], Symbol) and type(weights[-1]) is int:
                    sizes.setdefault(data[-1], weights[-1] * getattr(node.layer, "groups", 1))
        return sizes

    @cached_property
    def mixes_batch(self) -> bool:
        """Return whether one scale quantizes a whole batch, so that its items change each other."""
        return any(
            isinstance(node.layer, layers.DynamicQuantize)
            or getattr(node.layer, "dynamic", None) is layers.Dynamic.PER_TENSOR
            for node in self._graph.walk()
        )

    @cached_property
    def _readers(self) -> dict[Tensor, list[Node]]:
        readers: dict[Tensor, list[Node]] = {}
        for node in self._graph.nodes:
            for tensor in node.operands:
                readers.setdefault(tensor, []).append(node)
        return readers

    @cached_property
    def _producers(self) -> dict[Tensor, Node]:
        # A card may outlive its network, whose end clears each tensor's own `producer`.
        return {tensor: node for node in self._graph.nodes for tensor in node.outputs}

    def ending_of(self, output: Tensor) -> Ending | None:
        """Say what an output's last real layer is. A linear one's scores are logits."""
        node = self._producers.get(output)
        while node and _keeps_logits(node):
            node = next((self._producers.get(x) for x in node.operands if x.value is None), None)
        if node is None:
            return None
        layer = node.layer
        if isinstance(layer, layers.Softmax):
            return "log softmax" if layer.log else "softmax"
        if getattr(layer, "function", None) is layers.Function.SIGMOID:
            return "sigmoid"
        is_linear = (
            isinstance(layer, layers.Product) and getattr(layer, "clamp", UNBOUNDED) == UNBOUNDED
        )
        return "linear" if is_linear else None

    def table_rows(self, indices: Tensor) -> int | None:
        """Return the rows of the shortest table that these indices look up, if they index one."""
        counts = []
        for node, tensor in self._uses(indices):
            if isinstance(node.layer, layers.Gather) and node.inputs[1] is tensor:
                shape = node.operands[0].info.shape
                size = shape[node.layer.axis] if shape else None
                counts.append(size if isinstance(size, int) else 1)
        return min(filter(None, counts), default=None)

    def tested_value(self, switch: Tensor) -> int | None:
        """Return a constant that the graph compares an input with, such as a sample rate."""
        for node, _ in self._uses(switch):
            for operand in node.operands if node.layer == layers.Binary(layers.Op.EQUAL) else ():
                if operand.value is not None and operand.value.size == 1:
                    return int(operand.array.item())
        return None

    def becomes_float(self, integers: Tensor) -> bool:
        """Return whether an input is only converted to floats, as pixels and samples are."""
        uses = list(self._uses(integers))
        return bool(uses) and all(_is_to_float(node) for node, _ in uses)

    def _uses(self, tensor: Tensor) -> Iterator[tuple[Node, Tensor]]:
        """Find the nodes that act on a tensor's values, past those that only move or widen them."""
        pending, seen = [tensor], {tensor}
        while pending:
            current = pending.pop()
            for node in self._readers.get(current, ()):
                passes_on = isinstance(node.layer, _KEEP_VALUES) and node.inputs[0] is current
                if passes_on and not _is_to_float(node):
                    pending.extend(output for output in node.outputs if output not in seen)
                    seen.update(node.outputs)
                elif not isinstance(node.layer, layers.ShapeOf):
                    yield node, current


def _keeps_logits(node: Node) -> bool:
    """Return whether a node keeps logits what they are: a bias, a mean, a cast or a reshape."""
    if node.layer == layers.Binary(layers.Op.ADD):
        return any(tensor.value is not None for tensor in node.operands)
    if isinstance(node.layer, layers.Reduce):
        return node.layer.reduction is layers.Reduction.MEAN
    if isinstance(node.layer, layers.Pool):
        return node.layer.pooling is layers.Pooling.AVERAGE
    return isinstance(node.layer, _KEEP_LOGITS)


def _is_to_float(node: Node) -> bool:
    if isinstance(node.layer, layers.Cast):
        return "float" in node.layer.to.name
    return isinstance(node.layer, layers.Reinterpret)

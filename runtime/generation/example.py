"""Answers questions about a decoder's graph by trying it on one token.

Exporters spell masks, position embeddings and shared heads in countless ways, but none of those
depends on the text. So they are not matched against patterns. They are cut out of the graph, as
functions of the token's position, and evaluated.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ..backends import Call
from ..backends.reference import ReferenceBackend
from ..execution.compiled_graph import CompiledGraph
from ..network import (
    INT64,
    Array,
    Builder,
    Evaluator,
    Graph,
    Node,
    Symbol,
    Tensor,
    TensorInfo,
    constant,
    ints,
    is_static,
    layers,
)
from ..network.subgraphs import copy_node, inline
from ..options import Options
from .ports import Companion, DecoderPorts

# Shapes are inferred at this position and the next, with an encoder's output of this length.
POSITION, _ENCODED_LENGTH = 3, 7


class UnsuitableError(Exception):
    """The graph does not have the form that a rewrite needs. It is then run as it is."""


@dataclass
class PositionFunction:
    """This is a part of a decoder that depends only on a token's position, and on given tensors.

    Its graph takes the position, the companions, and then those tensors.
    """

    graph: Graph
    companions: list[Companion]
    encoded_length: int

    def compiled(self) -> Callable[..., list[Array]]:
        program = CompiledGraph(self.graph, [ReferenceBackend(Options())])
        companions = list(zip(self.companions, self.graph.inputs[1:], strict=False))

        def run(position: int, *given: Array) -> list[Array]:
            values = (x.value_for(t.info, position, 1, self.encoded_length) for x, t in companions)
            results = program.run([np.array(position, INT64), *values, *given], Call({}))
            return cast(list[Array], results)

        return run


def nodes_behind(
    graph: Graph, outputs: Iterable[Tensor], operands_of: Callable[[Node], Iterable[Tensor]]
) -> list[Node]:
    """Return the nodes that the outputs need, in running order, if each needs these operands."""
    needed, found = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(operands_of(node))
    return found[::-1]


class Example:
    """An example is a decoder as it reads one token of one sequence."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Tensor], ports: DecoderPorts, evaluate: Evaluator
    ) -> None:
        self._graph, self._inputs, self._ports, self._evaluate = graph, inputs, ports, evaluate
        # The length is the axis before the last of these, and a file may fix it.
        names = filter(None, (ports.encoded, *ports.cross_inputs))
        lengths = (size for name in names for size in (inputs[name].info.shape or ())[-2:-1])
        self.encoded_length = next((n for n in lengths if isinstance(n, int)), _ENCODED_LENGTH)

    def shape(self, tensor: Tensor, position: int = POSITION) -> tuple[int, ...]:
        """Return a tensor's shape, each size of which is fixed or grows with the position."""
        before, after = (copies.get(tensor, tensor).info.shape for copies in self._sized)
        if not (is_static(before) and is_static(after)) or len(before) != len(after):
            raise UnsuitableError
        return tuple(
            a + (b - a) * (position - POSITION) for a, b in zip(before, after, strict=True)
        )

    @cached_property
    def _sized(self) -> list[dict[Tensor, Tensor]]:
        return [self._copies_at(position) for position in (POSITION, POSITION + 1)]

    def _copies_at(self, position: int) -> dict[Tensor, Tensor]:
        """Copy the graph with fixed input shapes, so that shape inference tells all the others."""
        net, ports, length = Builder(self._evaluate), self._ports, self.encoded_length
        shapes = {cache.past: cache.holding(position) for cache in ports.caches}
        shapes[ports.ids], copies = (1, 1), {}
        for name, tensor in self._inputs.items():
            if companion := ports.companions.get(name):
                copies[tensor] = constant(companion.value_for(tensor.info, position, 1, length))
                continue
            declared = (n if isinstance(n, int) else length for n in (tensor.info.shape or ())[1:])
            shape = shapes.get(name, (1, *declared))
            copies[tensor] = net.input(name, tensor.info._replace(shape=shape))
        for node in self._graph.nodes:
            _copy_or_inline(net, node, copies)
        return copies

    def function(self, outputs: Sequence[Tensor], given: Sequence[Tensor] = ()) -> PositionFunction:
        """Cut out what computes these tensors from the position and the given ones."""
        net, roles, leaves = Builder(self._evaluate), self._ports.companions, set(given)

        def operands_of(node: Node) -> list[Tensor]:
            is_leaf = isinstance(node.layer, layers.ShapeOf) or leaves.issuperset(node.outputs)
            return [] if is_leaf else node.operands

        nodes = nodes_behind(self._graph, outputs, operands_of)
        read = {*outputs, *(tensor for node in nodes for tensor in operands_of(node))}
        names = [name for name, tensor in self._inputs.items() if tensor in read - leaves]
        if not roles.keys() >= set(names):
            raise UnsuitableError
        position = net.input("position", TensorInfo(INT64, ()))
        copies = {
            t: self._input_like(net, t) for t in (*map(self._inputs.__getitem__, names), *given)
        }
        for node in nodes:
            if isinstance(node.layer, layers.ShapeOf):
                first, second = (np.array(self.shape(node.operands[0], at), INT64) for at in (0, 1))
                sizes = ints(first)
                if (first != second).any():
                    sizes = net.plus(net.times(ints(second - first), position), sizes)
                copies[node.output] = net.cast(sizes, node.output.dtype)
            elif not leaves.issuperset(node.outputs):
                _copy_or_inline(net, node, copies)
        graph = net.finish([copies.get(tensor, tensor) for tensor in outputs])
        return PositionFunction(graph, [roles[name] for name in names], self.encoded_length)

    def _input_like(self, net: Builder, tensor: Tensor) -> Tensor:
        pairs = zip(self.shape(tensor), self.shape(tensor, POSITION + 1), strict=True)
        shape = tuple(size if size == later else Symbol() for size, later in pairs)
        return net.input(tensor.name, tensor.info._replace(shape=shape))


def _copy_or_inline(net: Builder, node: Node, copies: dict[Tensor, Tensor]) -> None:
    """Copy a node, or the branch of an If that is known to be taken, since it has exact shapes."""
    inputs = [tensor and copies.get(tensor, tensor) for tensor in node.inputs]
    if isinstance(node.layer, layers.If) and inputs[0] and inputs[0].value is not None:
        branch = node.layer.then if inputs[0].array.all() else node.layer.otherwise
        copies.update(zip(node.outputs, inline(net, branch, inputs[1:]), strict=True))
    else:
        copy_node(net, node, copies)

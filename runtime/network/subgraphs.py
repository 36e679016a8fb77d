"""Builds the subgraphs of control flow, for the parsers and for the optimizer's rewrites."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from . import layers
from .builder import Builder
from .errors import require
from .graph import Graph, Node, Tensor
from .layers.control import common_info
from .types import BOOL, INT64, TensorInfo

# This adds a subgraph's layers to a builder and returns its outputs. It is given the subgraph's own
# inputs, and the inner stand-in for each tensor that is captured from the enclosing graph.
BuildBody: TypeAlias = Callable[[Builder, list[Tensor], Mapping[Tensor, Tensor]], list[Tensor]]


def build_subgraph(
    net: Builder, body: BuildBody, infos: Sequence[TensorInfo], captures: Sequence[Tensor]
) -> Graph:
    """Return a graph that takes an input for each of `infos`, and then the captured tensors."""
    inner = net.nested()
    inner.sources = net.sources
    inputs = [inner.input("", info) for info in infos]
    captured = {tensor: inner.input(tensor.name, tensor.info) for tensor in captures}
    return inner.finish(body(inner, inputs, captured))


def add_loop(
    net: Builder,
    body: BuildBody,
    trip_count: Tensor | None,
    condition: Tensor | None,
    carried: Sequence[Tensor],
    captures: Sequence[Tensor],
    counters: Sequence[TensorInfo] = (),
) -> list[Tensor]:
    """Add a Loop whose carried values keep as many static sizes as hold in every iteration.

    The body is built with the first iteration's shapes, and again with each size that changes
    left free, until that reaches a fixed point. `counters` describes the body's first two inputs,
    if they are not a scalar and the like of the condition.
    """
    captures = list(dict.fromkeys(captures))
    flag = TensorInfo(BOOL, (1,) * len(condition.info.shape or ()) if condition else ())
    counters = counters or [TensorInfo(INT64, ()), flag]
    infos = [common_info(tensor.info, tensor.info) for tensor in carried]
    while True:
        graph = build_subgraph(net, body, [*counters, *infos], captures)
        require(len(graph.outputs) > len(carried), "its body gives too few outputs")
        results = graph.outputs[1 : 1 + len(carried)]
        loosened = [common_info(a, b.info) for a, b in zip(infos, results, strict=True)]
        if list(map(_static_sizes, loosened)) == list(map(_static_sizes, infos)):
            layer = layers.Loop(graph, len(carried))
            return net.add_many(layer, trip_count, condition, *carried, *captures)
        infos = loosened


def copy_node(net: Builder, node: Node, copies: dict[Tensor, Tensor]) -> None:
    """Add the node again on the copies of its operands, and note the copies of its outputs."""
    net.sources = node.sources
    encodings = [output.info.encoding for output in node.outputs]
    operands = [tensor and copies.get(tensor, tensor) for tensor in node.inputs]
    results = net.add_many(node.layer, *operands, encodings=encodings)
    for old, new in zip(node.outputs, results, strict=True):
        new.name, new.origin = old.name, old.origin
        copies[old] = new


def inline(net: Builder, graph: Graph, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Add a copy of a subgraph, which another node may share, and return its outputs."""
    pairs = zip(graph.inputs, inputs, strict=True)
    copies = {inner: outer for inner, outer in pairs if outer is not None}
    for node in graph.nodes:
        copy_node(net, node, copies)
    return [copies.get(tensor, tensor) for tensor in graph.outputs]


def _static_sizes(info: TensorInfo) -> list[int | None] | None:
    return None if info.shape is None else [n if isinstance(n, int) else None for n in info.shape]

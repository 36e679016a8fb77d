"""Inlines an If whose condition is constant, and propagates constants into subgraphs."""

from collections.abc import Sequence
from dataclasses import replace

from ..network import Graph, Node, Tensor, layers
from ..network.subgraphs import inline
from .editor import GraphEditor, Replacement, checking, rule


def _is_constant(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.value is not None


def _with_constants(editor: GraphEditor, graph: Graph, captured: Sequence[Tensor | None]) -> Graph:
    """Return a copy of a subgraph that has the constants among its captured inputs built in."""
    net = editor.nested()
    given = [None] * (len(graph.inputs) - len(captured)) + list(captured)
    inputs = [
        outer if _is_constant(outer) else net.input(inner.name, inner.info)
        for inner, outer in zip(graph.inputs, given, strict=True)
    ]
    return net.finish(inline(net, graph, inputs))


@rule(layers.If)
@checking
def inline_known_branch(editor: GraphEditor, node: Node, layer: layers.If) -> Replacement:
    condition = node.operands[0].array
    if condition.size != 1:
        return None
    return inline(editor, layer.then if condition.item() else layer.otherwise, node.inputs[1:])


@rule(layers.If, layers.Loop)
@checking
def bind_constants(editor: GraphEditor, node: Node, layer: layers.If | layers.Loop) -> Replacement:
    """Move captured constants into the subgraphs, where weights can be fused and packed."""
    captured = node.inputs[layer.first_captured :]
    if not any(map(_is_constant, captured)):
        return None
    subgraphs = [_with_constants(editor, graph, captured) for graph in layer.subgraphs]
    changed = (
        layers.If(*subgraphs) if isinstance(layer, layers.If) else replace(layer, body=subgraphs[0])
    )
    computed = [tensor for tensor in captured if not _is_constant(tensor)]
    return editor.repeat(node, [*node.inputs[: layer.first_captured], *computed], changed)

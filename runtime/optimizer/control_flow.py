"""Inlines an If whose condition is known, and shows subgraphs the constants that they get."""

from collections.abc import Sequence
from dataclasses import replace

from ..network import Builder, Graph, Node, Tensor, layers
from .editor import GraphEditor, Replacement, checking, rule


def _inline(net: Builder, graph: Graph, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Add a copy of the network, which another node may share, and return its outputs."""
    copies: dict[Tensor | None, Tensor | None] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        net.sources = node.sources
        encodings = [output.info.encoding for output in node.outputs]
        operands = [copies.get(tensor, tensor) for tensor in node.inputs]
        results = net.add_many(node.layer, *operands, encodings=encodings)
        for old, new in zip(node.outputs, results, strict=True):
            new.name = old.name
            copies[old] = new
    return [copies.get(tensor) or tensor for tensor in graph.outputs]


def _is_constant(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.value is not None


def _bound(editor: GraphEditor, graph: Graph, last_inputs: Sequence[Tensor | None]) -> Graph:
    """A copy that has the constants among its last inputs built in."""
    net = editor.nested()
    given = [None] * (len(graph.inputs) - len(last_inputs)) + list(last_inputs)
    inputs = [
        outer if _is_constant(outer) else net.input(inner.name, inner.info)
        for inner, outer in zip(graph.inputs, given, strict=True)
    ]
    return net.finish(_inline(net, graph, inputs))


@rule(layers.If)
@checking
def inline_known_branch(editor: GraphEditor, node: Node, layer: layers.If) -> Replacement:
    condition = node.operands[0].value
    if condition is None or condition.size != 1:
        return None
    return _inline(editor, layer.then if condition.item() else layer.otherwise, node.inputs[1:])


@rule(layers.If, layers.Loop)
@checking
def bind_constants(editor: GraphEditor, node: Node, layer: layers.If | layers.Loop) -> Replacement:
    """Weights that arrive as inputs could be neither fused nor packed."""
    fixed = node.inputs[layer.first_fixed :]
    if not any(map(_is_constant, fixed)):
        return None
    if isinstance(layer, layers.If):
        layer = layers.If(_bound(editor, layer.then, fixed), _bound(editor, layer.otherwise, fixed))
    else:
        layer = replace(layer, body=_bound(editor, layer.body, fixed))
    computed = [tensor for tensor in fixed if not _is_constant(tensor)]
    return editor.repeat(node, [*node.inputs[: layer.first_fixed], *computed], layer)

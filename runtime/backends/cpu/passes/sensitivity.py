"""Finds the GEMMs whose rounding to int16 would grow beyond a rounding, and which so stay float32.

A spectrogram is one example: its quiet bins are small beside the row's norm, and a logarithm then
magnifies their error. That analysis is the optimizer's. The other is a size that the model
predicts, such as the duration of speech, where an error would shift all that follows.
"""

from collections.abc import Iterator
from functools import partial

from ....network import Graph, Node, Tensor, layers
from ....optimizer.editor import GraphEditor
from ....optimizer.sensitivity import is_real, is_sensitive
from ....options import Options
from ...reference import evaluate


def sensitive_tensors(graph: Graph, options: Options) -> Iterator[Tensor]:
    """Yield the sensitive outputs of convolutions and matmuls, in the subgraphs too."""
    graph = Graph(graph.inputs, graph.outputs, graph.nodes)  # An editor drops the dead nodes.
    editor = GraphEditor(graph, partial(evaluate, options=options), options)
    sizing = _sources_of_sizes(graph)
    for node in graph.nodes:
        # Going by the input takes in the other layers that read the same features. They run once
        # for each token, which costs little, and their error would be repeated in each frame.
        is_product = isinstance(node.layer, layers.Product)
        if is_product and (node.operands[0] in sizing or is_sensitive(editor, node.output)):
            yield node.output
        for subgraph in node.subgraphs:
            yield from sensitive_tensors(subgraph, options)


def _sources_of_sizes(graph: Graph) -> set[Tensor]:
    """Return the tensors from whose values a size is computed."""
    sources: set[Tensor] = set()
    for node in reversed(graph.nodes):
        sources.update(filter(None, map(node.input, node.layer.sizing_inputs)))
        if not sources.isdisjoint(node.outputs):
            sources.update(_arithmetic_operands(node))
    return sources


def _arithmetic_operands(node: Node) -> list[Tensor]:
    """Return the operands from which the node computes its results, and does not only choose them.

    A detector's count of boxes depends on comparisons of its scores. If those were followed too,
    the whole model would stay in float32.
    """
    if isinstance(node.layer, layers.ShapeOf):
        return []
    if isinstance(node.layer, layers.Cast) or is_real(node.outputs[0]):
        return list(node.operands)
    return [operand for operand in node.operands if not is_real(operand)]

"""Finds the GEMMs whose rounding to int16 would grow beyond a rounding, and which so stay float32.

A spectrogram is the usual example: its quiet bins are small beside the row's norm, and a logarithm
then magnifies their error. The analysis is the optimizer's.
"""

from collections.abc import Iterator
from functools import partial

from ....network import Graph, Tensor, layers
from ....optimizer.editor import GraphEditor
from ....optimizer.sensitivity import is_sensitive
from ....options import Options
from ...backend import Segment
from ...reference import evaluate


def sensitive_tensors(segment: Segment, options: Options) -> Iterator[Tensor]:
    """Yield the sensitive outputs of convolutions and matmuls, before the segment is fused."""
    graph = Graph(segment.inputs, segment.outputs, segment.nodes)
    editor = GraphEditor(graph, partial(evaluate, options=options), options)
    for node in segment.nodes:
        if isinstance(node.layer, layers.Product) and is_sensitive(editor, node.output):
            yield node.output
        for body in segment.bodies.get(node, ()):
            yield from sensitive_tensors(body, options)

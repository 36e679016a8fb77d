"""Computes ahead of time what does not depend on the inputs."""

from math import prod

import numpy as np

from ..network import Layer, Node, constant, is_static, layers
from .graph import Graph, Replacement, checking, rule

# A result may have this many elements more than the constants that it is computed from.
_LARGEST_GROWTH = 1 << 18


def _folded(graph: Graph, node: Node) -> Replacement:
    values = [tensor.value for tensor in node.operands if tensor.value is not None]
    if len(values) < len(node.operands) or not node.layer.pure or node.subnetworks:
        return None
    limit = sum(value.size for value in values) + _LARGEST_GROWTH
    shapes = [output.info.shape for output in node.outputs]
    if sum(prod(shape) for shape in shapes if is_static(shape)) > limit:
        return None
    node.layer.infer(*node.inputs)  # workloads count on inputs that the shape rule accepts
    results = graph.evaluate(node, [tensor.value if tensor else None for tensor in node.inputs])
    arrays = [result for result in results if isinstance(result, np.ndarray)]
    if len(arrays) < len(results) or sum(array.size for array in arrays) > limit:
        return None
    return [
        constant(array, None, output.quantization)
        for array, output in zip(arrays, node.outputs, strict=True)
    ]


@rule(Layer)
@checking
def fold(graph: Graph, node: Node, layer: Layer) -> Replacement:
    return _folded(graph, node)


@rule(Layer)
@checking
def fold_except_dequantize(graph: Graph, node: Node, layer: Layer) -> Replacement:
    return None if isinstance(layer, layers.Dequantize) else _folded(graph, node)

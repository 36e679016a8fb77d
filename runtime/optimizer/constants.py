"""Constant folding computes, at load, the nodes whose inputs are all constants.

The reference backend evaluates them. A result much larger than its inputs, such as a broadcast
mask, is left to the run, so that folding does not inflate the loaded network.
"""

from math import prod

import numpy as np

from ..network import Layer, Node, constant, is_static, layers
from ..network.graph import array_if_constant
from .editor import GraphEditor, Replacement, checking, rule

# A result may have this many elements more than the constants that it is computed from.
_LARGEST_GROWTH = 1 << 18


def _folded(editor: GraphEditor, node: Node) -> Replacement:
    limit = _LARGEST_GROWTH
    for tensor in node.operands:
        if tensor.value is None:
            return None
        limit += tensor.value.size
    if not node.layer.pure or node.subgraphs:
        return None
    shapes = [output.info.shape for output in node.outputs]
    if sum(prod(shape) for shape in shapes if is_static(shape)) > limit:
        return None
    node.layer.infer(*node.inputs)  # Workloads count on inputs that the shape rule accepts.
    results = editor.evaluate(node, list(map(array_if_constant, node.inputs)))
    arrays = [result for result in results if isinstance(result, np.ndarray)]
    if len(arrays) < len(results) or sum(array.size for array in arrays) > limit:
        return None
    return [
        constant(array, None, output.quantization)
        for array, output in zip(arrays, node.outputs, strict=True)
    ]


@rule(Layer)
@checking
def fold(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    return _folded(editor, node)


@rule(Layer)
@checking
def fold_except_dequantize(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Fold all but Dequantize, so that the quantization pass still finds quantized weights."""
    return None if isinstance(layer, layers.Dequantize) else _folded(editor, node)

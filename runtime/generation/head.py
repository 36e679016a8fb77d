"""Rewrites a decoder's head, the layer that gives the logits, so that a step does less of it.

The head of a small model is most of what a token reads: in Whisper tiny it has 70% of the weights.
"""

import numpy as np

from ..network import Layer, Node, Quantization, Symbol, Tensor, constant, ints, layers
from ..network.layers.indexing import ScatterElements, TopK
from ..optimizer.editor import GraphEditor, Replacement, Rule, rule

# A head with fewer weights stays in the processor's cache.
_LARGE = 2**22
_RESCORED = 256
_ROWS_AT_ONCE = 512


def taking_first(wanted: Tensor) -> Rule:
    """Return a rule that picks the wanted items before the head, so that no others get logits."""

    @rule(layers.Gather)
    def take_first(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        x, indices = node.operands
        found = editor.fusable(x, layers.RowWise, layers.Cast)
        if indices is not wanted or found is None or x.quantization or 0 in found[0].mixed_axes:
            return None
        producer = found[0]
        computed = [tensor for tensor in producer.operands if tensor.value is None]
        if not all(t.rank == x.rank and isinstance(t.shape[0], Symbol) for t in computed):
            return None
        inputs = [t and (editor.take(t, wanted) if t.value is None else t) for t in producer.inputs]
        return editor.repeat(producer, inputs)

    return take_first


def is_widened_float16(weights: Tensor) -> bool:
    """Return whether these are many float32 weights that were published in float16."""
    if weights.value is None or not weights.is_float32 or weights.value.size < _LARGE:
        return False
    sample = weights.array[:: max(weights.static_size(0) // 64, 1)]
    return np.array_equal(sample, sample.astype(np.float16))


def screening(head: Tensor) -> Rule:
    """Return a rule that has 8-bit weights find the likeliest tokens, and rescores only those.

    Their logits are then those of float32. The others, which are the distribution's far tail, keep
    the error of 8 bits.
    """

    @rule(layers.FullyConnected)
    def screen(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        x, weights, *bias = node.operands
        if weights is not head or layer != layers.FullyConnected() or not x.is_float32:
            return None
        rough = editor.add(layer, x, _in_int8(weights), *bias)
        count = ints([min(_RESCORED, weights.static_size(0))])
        likely = editor.add_many(TopK(), rough, count)[1]
        products = editor.add(
            layers.MatMul(), editor.take(weights, likely), editor.unsqueeze(x, -1)
        )
        logits = editor.plus(
            editor.squeeze(products, -1), editor.take(bias[0], likely) if bias else None
        )
        return editor.add(ScatterElements(axis=-1), rough, likely, logits)

    return screen


def _in_int8(weights: Tensor) -> Tensor:
    matrix = weights.array
    stored, scales = np.empty(matrix.shape, np.int8), np.empty(len(matrix), np.float32)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        scales[rows] = np.maximum(np.abs(matrix[rows]).max(1), 1e-30) / 127
        stored[rows] = np.rint(matrix[rows] / scales[rows, None])
    return constant(stored, None, Quantization.of(scales, 0, axis=0))


@rule(layers.FullyConnected)
def center_weights(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Take the zero point out of uint8 weights, which a backend could otherwise only dequantize.

    A tied head has such weights where the embedding table was quantized.
    """
    x, weights, *bias = node.operands
    quantization, value = weights.quantization, weights.value
    if layer != layers.FullyConnected() or not x.is_float32 or weights.dtype != np.uint8:
        return None
    if not (quantization and quantization.per_tensor) or value is None or value.size < _LARGE:
        return None
    centered = constant(
        (weights.array ^ 128).view(np.int8), None, Quantization.of(quantization.scale, 0)
    )
    offset = float(quantization.scale) * (128 - int(quantization.zero_point))
    total = editor.reduce(layers.Reduction.SUM, x, [-1])
    return editor.plus(editor.add(layer, x, centered, *bias), editor.times(total, offset))

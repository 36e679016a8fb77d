"""Matmul canonicalization converts a matmul by a constant matrix to a FullyConnected layer.

Backends pack that layer's weights at load, and other passes fold into it. Two more rules work on
it: one absorbs a Transpose into the weights, and horizontal fusion joins layers on one input.
"""

import numpy as np

from ..network import Node, Quantization, Tensor, constant, ints, layers
from ..network.shapes import product
from .editor import GraphEditor, Replacement, rounding, rule
from .operands import known_size
from .views import inverse, keeps_encoding, permutation_of, reshaped, source_of, transposed

# Beside a layer with more weights than this, a Transpose is not worth a copy of them.
_MOST_REORDERED_WEIGHTS = 1 << 20


@rule(layers.MatMul)
def constant_product(editor: GraphEditor, node: Node, layer: layers.MatMul) -> Replacement:
    x, matrix = node.operands
    if matrix.value is None or matrix.rank < 2 or editor.must_keep_rounding(x):
        return None
    if matrix.real_dtype.kind != "f" or set(matrix.shape[:-2]) - {1}:
        return None
    if matrix.rank > 2 and matrix.rank > x.rank:
        return None
    weights = transposed(editor, reshaped(editor, matrix, matrix.shape[-2:]), (1, 0))
    return editor.add_like(node.output, layers.FullyConnected(), x, weights)


def _has_plain_rows(weights: Tensor) -> bool:
    """Return whether the weights are constant, with at most one scale for a whole row."""
    quantization = weights.quantization
    by_row = quantization is None or (quantization.axis in (None, 0) and not quantization.block)
    return weights.value is not None and by_row


@rule(layers.FullyConnected)
def absorb_transpose(editor: GraphEditor, node: Node, layer: layers.FullyConnected) -> Replacement:
    """Reorder the weights, and not the image, where a channels-first image is flattened."""
    x, weights, *_ = node.operands
    if not editor.fusable(x, layers.Reshaping) or not keeps_encoding(x):
        return None
    image, values = source_of(x), weights.value
    permutation = permutation_of(image)
    if permutation is None or values is None or not _has_plain_rows(weights):
        return None
    k = values.shape[1]
    lead = next((i for i in range(image.rank) if product(image.shape[i:]) == k), None)
    if lead is None or permutation[:lead] != tuple(range(lead)):
        return None
    if values.size > _MOST_REORDERED_WEIGHTS:
        return None
    order = inverse(tuple(axis - lead for axis in permutation[lead:]))
    columns = np.arange(k).reshape(tuple(map(known_size, image.shape[lead:]))).transpose(order)
    reordered = constant(weights.array.take(columns.ravel(), 1), None, weights.quantization)
    flat = reshaped(editor, source_of(image), x.shape)
    return editor.repeat(node, [flat, reordered, *node.inputs[2:]])


def _can_join(editor: GraphEditor, node: Node, first: Node) -> bool:
    """Return whether a node can be joined with the first of its siblings.

    It is left alone if a backend could otherwise fuse its reader into it.
    """
    if node.layer != first.layer or node.inputs[0] is not first.inputs[0]:
        return False
    weights, bias, model = node.operands[1], node.input(2), first.operands[1]
    reader = editor.only_reader(node.output)
    return (
        _has_plain_rows(weights)
        and editor.may_copy(weights)
        and (weights.dtype, bool(weights.quantization)) == (model.dtype, bool(model.quantization))
        and (bias is None or bias.value is not None)
        and node.output.is_float32
        and not (reader and isinstance(reader.layer, layers.Elementwise))
    )


def _stacked(parts: list[Tensor]) -> Tensor:
    values = np.concatenate([part.array for part in parts])
    rows = [(q, known_size(part.shape[0])) for part in parts if (q := part.quantization)]
    if not rows:
        return constant(values)
    scales = np.concatenate([np.broadcast_to(q.scale, count) for q, count in rows])
    zeros = np.concatenate([np.broadcast_to(q.zero_point, count) for q, count in rows])
    return constant(values, None, Quantization.of(scales, zeros, axis=0))


@rule(layers.FullyConnected)
def join_siblings(editor: GraphEditor, node: Node, layer: layers.FullyConnected) -> Replacement:
    """Join the layers on one input, such as attention's Q, K and V, into one and a Split."""
    x = node.operands[0]
    if not _can_join(editor, node, node):
        return None
    others = [r for r in editor.readers(x) if editor.is_ahead(r) and _can_join(editor, r, node)]
    if not others:
        return None
    siblings = [node, *others]
    units = [known_size(sibling.output.shape[-1]) for sibling in siblings]
    biases = [
        bias.real_value() if (bias := sibling.input(2)) else np.zeros(count, np.float32)
        for sibling, count in zip(siblings, units, strict=True)
    ]
    weights = _stacked([sibling.operands[1] for sibling in siblings])
    joined = editor.add(layer, x, weights, constant(np.concatenate(biases)))
    parts = editor.add_many(layers.Split(x.rank - 1, len(units)), joined, ints(units))
    return {sibling.output: part for sibling, part in zip(siblings, parts, strict=True)}


RULES = (constant_product, *rounding(absorb_transpose))

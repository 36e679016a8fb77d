"""Turns ONNX's spelled-out dynamic quantization into products with 8-bit weights.

This runs before constant folding, which would widen the weights to int32.
"""

from dataclasses import replace

import numpy as np

from ..network import INT32, Array, Node, Quantization, Shape, Tensor, constant, layers
from ..network.layers.conversion import DynamicQuantize
from .editor import GraphEditor, Replacement, rule
from .formula import Applied, Match, Term, any_constant, applied, rewrite
from .operands import per_channel
from .views import permutation_of


def _widened(term: Term) -> Term:
    return Applied(layers.Cast, lambda layer: layer.to == INT32, term)


def _stored(term: Term) -> Term:
    """Small constants have been widened already."""
    return term | _widened(term)


codes, zero_point, scale = Term(), Term(), Term()
weights, weight_zero, weight_scale = any_constant(), any_constant(), any_constant()
centered_weights = _stored(weights) | _stored(weights) - _stored(weight_zero)
centered = _widened(codes) - _widened(zero_point)
sums = applied(layers.MatMul, centered, centered_weights)
# ONNX's convolutions are channels-first.
image = applied(layers.Transpose, centered)
filters = applied(layers.Transpose, centered_weights) | centered_weights
convolved = applied(layers.Conv, image, filters)
window_sums = applied(layers.Transpose, convolved)
factor = scale * weight_scale | scale


def _as_bytes(matrix: Array) -> Array:
    for dtype in (np.int8, np.uint8) if matrix.itemsize > 1 else ():
        if np.array_equal(matrix, matrix.astype(dtype)):
            return matrix.astype(dtype)
    return matrix


def _by_unit(values: Tensor | None, default: int, x: Tensor, units: int) -> Array | None:
    """One value, or one for each unit."""
    if values is None:
        return np.array([default])
    vector = per_channel(values.real_value())
    fits = vector is not None and len(vector) in (1, units)
    return vector if fits and (values.rank <= 1 or values.rank <= x.rank) else None


def _quantized_input(match: Match) -> Tensor | None:
    source = match[codes].producer
    if source is None or not isinstance(source.layer, DynamicQuantize):
        return None
    belongs = source.outputs == [match[codes], match[scale], match[zero_point]]
    return source.operands[0] if belongs and source.operands[0].is_float32 else None


@rewrite(applied(layers.Cast, sums) * factor, shared=True)
def dynamic_product(editor: GraphEditor, match: Match) -> Replacement:
    x, matrix = _quantized_input(match), _as_bytes(match[weights].real_value())
    if x is None or matrix.ndim != 2 or matrix.dtype not in (np.int8, np.uint8):
        return None
    scales = _by_unit(match.get(weight_scale), 1, x, matrix.shape[1])
    zeros = _by_unit(match.get(weight_zero), 0, x, matrix.shape[1])
    if scales is None or zeros is None:
        return None
    quantized = constant(matrix.T, None, Quantization.of(scales, zeros, axis=0))
    return editor.add(layers.FullyConnected(dynamic=layers.Dynamic.PER_TENSOR), x, quantized)


def _along(values: Tensor | None, default: int, shape: Shape, axis: int) -> Array | None:
    """One value, or one for each position along an axis of what they broadcast against."""
    if values is None:
        return np.array([default])
    sizes = (1,) * (len(shape) - values.rank) + values.static_shape
    flat = values.real_value().ravel()
    fits = len(sizes) == len(shape) and len(flat) == sizes[axis] and sizes[axis] in (1, shape[axis])
    return flat if fits else None


@rewrite(applied(layers.Cast, window_sums) * factor, shared=True)
def dynamic_convolution(editor: GraphEditor, match: Match) -> Replacement:
    x, values = _quantized_input(match), _as_bytes(match[weights].real_value())
    node, before, after = (
        match[convolved].producer,
        *map(permutation_of, (match[image], match[window_sums])),
    )
    if x is None or node is None or values.dtype not in (np.int8, np.uint8) or node.input(2):
        return None
    assert isinstance(node.layer, layers.Conv) and before and after
    order = permutation_of(node.operands[1]) or tuple(range(values.ndim))
    scales = _along(
        match.get(weight_scale), 1, match[window_sums].shape, after.index(len(after) - 1)
    )
    zeros = _along(match.get(weight_zero), 0, values.shape, 0)
    if scales is None or zeros is None or len(order) != values.ndim or order[0]:
        return None
    quantized = constant(values.transpose(order), None, Quantization.of(scales, zeros, axis=0))
    layer = replace(node.layer, dynamic=layers.Dynamic.PER_TENSOR)
    y = editor.add(layer, editor.add(layers.Transpose(before), x), quantized)
    return editor.add(layers.Transpose(after), y)


@rule(layers.FullyConnected)
def keep_exact(editor: GraphEditor, node: Node, layer: layers.FullyConnected) -> Replacement:
    if editor.options.exact and layer.dynamic is layers.Dynamic.PER_BLOCK:
        return editor.repeat(node, node.inputs, replace(layer, dynamic=None))
    return None


RULES = (dynamic_product, dynamic_convolution, keep_exact)

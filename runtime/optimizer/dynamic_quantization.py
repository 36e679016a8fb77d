"""Dynamic quantization fusion makes one layer with 8-bit weights of ONNX's expanded form.

That form is DynamicQuantizeLinear, then MatMulInteger or ConvInteger, a Cast and a scale. The pass
runs before constant folding, which would widen the weights to int32.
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
    """Match a constant with or without its Cast, since small ones have been widened already."""
    return term | _widened(term)


integers, zero_point, scale = Term(), Term(), Term()
weights, weight_zero, weight_scale = any_constant(), any_constant(), any_constant()
centered_weights = _stored(weights) | _stored(weights) - _stored(weight_zero)
centered = _widened(integers) - _widened(zero_point)
accumulators = applied(layers.MatMul, centered, centered_weights)
# ONNX's convolutions are channels-first.
image = applied(layers.Transpose, centered)
filters = applied(layers.Transpose, centered_weights) | centered_weights
convolved = applied(layers.Conv, image, filters)
feature_map = applied(layers.Transpose, convolved)
factor = scale * weight_scale | scale


def _as_8_bit(matrix: Array) -> Array:
    """Narrow a widened matrix to int8 or uint8, if one of them holds it exactly."""
    for dtype in (np.int8, np.uint8) if matrix.itemsize > 1 else ():
        if np.array_equal(matrix, matrix.astype(dtype)):
            return matrix.astype(dtype)
    return matrix


def _by_unit(values: Tensor | None, default: int, x: Tensor, units: int) -> Array | None:
    """Return a constant as one value or one for each unit, or None if it varies otherwise."""
    if values is None:
        return np.array([default])
    vector = per_channel(values.real_value())
    fits = vector is not None and len(vector) in (1, units)
    return vector if fits and (values.rank <= 1 or values.rank <= x.rank) else None


def _quantized_input(match: Match) -> Tensor | None:
    """Return the float input, if the matched integers, scale and zero point all come from it."""
    source = match[integers].producer
    if source is None or not isinstance(source.layer, DynamicQuantize):
        return None
    belongs = source.outputs == [match[integers], match[scale], match[zero_point]]
    return source.operands[0] if belongs and source.operands[0].is_float32 else None


@rewrite(applied(layers.Cast, accumulators) * factor, shared=True)
def dynamic_product(editor: GraphEditor, match: Match) -> Replacement:
    x, matrix = _quantized_input(match), _as_8_bit(match[weights].real_value())
    if x is None or matrix.ndim != 2 or matrix.dtype not in (np.int8, np.uint8):
        return None
    scales = _by_unit(match.get(weight_scale), 1, x, matrix.shape[1])
    zeros = _by_unit(match.get(weight_zero), 0, x, matrix.shape[1])
    if scales is None or zeros is None:
        return None
    quantized = constant(matrix.T, None, Quantization.of(scales, zeros, axis=0))
    return editor.add(layers.FullyConnected(dynamic=layers.Dynamic.PER_TENSOR), x, quantized)


def _along(values: Tensor | None, default: int, shape: Shape, axis: int) -> Array | None:
    """Return a constant as one value, or one for each index along an axis of `shape`.

    The result is None if it varies along another axis when it is broadcast against that shape.
    """
    if values is None:
        return np.array([default])
    sizes = (1,) * (len(shape) - values.rank) + values.static_shape
    flat = values.real_value().ravel()
    fits = len(sizes) == len(shape) and len(flat) == sizes[axis] and sizes[axis] in (1, shape[axis])
    return flat if fits else None


@rewrite(applied(layers.Cast, feature_map) * factor, shared=True)
def dynamic_convolution(editor: GraphEditor, match: Match) -> Replacement:
    x, values = _quantized_input(match), _as_8_bit(match[weights].real_value())
    node = match[convolved].producer
    before, after = permutation_of(match[image]), permutation_of(match[feature_map])
    if x is None or node is None or values.dtype not in (np.int8, np.uint8) or node.input(2):
        return None
    assert isinstance(node.layer, layers.Conv) and before and after
    order = permutation_of(node.operands[1]) or tuple(range(values.ndim))
    scales = _along(
        match.get(weight_scale), 1, match[feature_map].shape, after.index(len(after) - 1)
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
    """With exact precision, withdraw the permission to quantize the input by block."""
    if editor.options.exact and layer.dynamic is layers.Dynamic.PER_BLOCK:
        return editor.repeat(node, node.inputs, replace(layer, dynamic=None))
    return None


RULES = (dynamic_product, dynamic_convolution, keep_exact)

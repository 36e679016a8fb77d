"""Turns ONNX's spelled-out dynamic quantization into FullyConnected layers on 8-bit weights.

This runs before constant folding, which would widen the weights to int32.
"""

import numpy as np

from ..network import INT32, Array, Quantization, Tensor, constant, layers
from ..network.layers.conversion import DynamicQuantize
from .formula import Applied, Match, Term, any_constant, applied, rewrite
from .graph import Graph, Replacement
from .operands import per_channel


def _widened(term: Term) -> Term:
    return Applied(layers.Cast, lambda layer: layer.to == INT32, term)


def _stored(term: Term) -> Term:
    """Small constants have been widened already."""
    return term | _widened(term)


codes, zero_point, scale = Term(), Term(), Term()
weights, weight_zero, weight_scale = any_constant(), any_constant(), any_constant()
centered_weights = _stored(weights) | _stored(weights) - _stored(weight_zero)
sums = applied(layers.MatMul, _widened(codes) - _widened(zero_point), centered_weights)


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


@rewrite(applied(layers.Cast, sums) * (scale * weight_scale | scale), shared=True)
def dynamic_product(graph: Graph, match: Match) -> Replacement:
    source = match[codes].producer
    if source is None or not isinstance(source.layer, DynamicQuantize):
        return None
    if source.outputs != [match[codes], match[scale], match[zero_point]]:
        return None
    x, matrix = source.operands[0], _as_bytes(match[weights].real_value())
    if matrix.ndim != 2 or matrix.dtype not in (np.int8, np.uint8) or not x.is_float32:
        return None
    scales = _by_unit(match.get(weight_scale), 1, x, matrix.shape[1])
    zeros = _by_unit(match.get(weight_zero), 0, x, matrix.shape[1])
    if scales is None or zeros is None:
        return None
    quantized = constant(matrix.T, None, Quantization.of(scales, zeros, axis=0))
    return graph.add(layers.FullyConnected(dynamic=layers.Dynamic.PER_TENSOR), x, quantized)


RULES = (dynamic_product,)

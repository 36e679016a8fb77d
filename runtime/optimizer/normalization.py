"""Norm fusion recognizes layer, instance and RMS normalization in their expanded forms.

Exporters spell a norm out as reductions and elementwise operators, each a pass over memory. The
formulas allow a Reshape around each statistic, so a match is then checked by its shapes.
"""

from math import prod

from ..network import Node, Shape, Tensor, constant, is_static, layers
from ..network.layers import Function, Op, Reduction
from .editor import GraphEditor, Replacement, rounding
from .formula import (
    Applied,
    Match,
    Term,
    Uniform,
    any_constant,
    applied,
    binary,
    close,
    matched_nodes,
    rewrite,
    unary,
)
from .operands import scalar
from .sensitivity import feeds_a_discontinuity
from .views import reshaped


def _reduced(reduction: Reduction, term: Term) -> Term:
    return Applied(layers.Reduce, lambda layer: layer.reduction is reduction, term)


def _view(statistic: Term) -> Term:
    """Match a statistic with or without the Reshape that puts its reduced axes back."""
    return statistic | applied(layers.Reshaping, statistic)


def _normalized(values: Term, mean_square: Term) -> Term:
    padded = _view(_view(mean_square) + epsilon)
    inverse = _view(unary(Function.RSQRT, padded))
    divided = values / _view(unary(Function.SQRT, padded))
    return divided | values * (inverse | inverse * scale)


x, epsilon, factor, scale, shift = Term(), Uniform(), Uniform(), any_constant(), any_constant()
mean = _reduced(Reduction.MEAN, x)
centered = x - _view(mean)
squares = unary(Function.SQUARE, centered) | binary(Op.SQUARED_DIFFERENCE, x, _view(mean))
variance = _reduced(Reduction.MEAN, squares)
# TensorFlow applies the statistics as it does those of a batch normalization.
inverse_deviation = _view(unary(Function.RSQRT, _view(_view(variance) + epsilon)))
gain = inverse_deviation | inverse_deviation * scale
offset = _view(mean) * _view(gain)
as_batch_norm = x * _view(gain) + _view(shift - offset) | x * _view(gain) - _view(offset)
total = _reduced(Reduction.SUM, x)


@rewrite(_view(total) * factor | _view(total) / factor)
def sum_to_mean(editor: GraphEditor, match: Match) -> Replacement:
    """Convert a sum that is divided by its count to a mean, which the norms' formulas expect."""
    (node,) = (node for node in matched_nodes(match) if isinstance(node.layer, layers.Binary))
    reduce, number = match[total].producer, scalar(match[factor])
    assert reduce and isinstance(reduce.layer, layers.Reduce)
    sizes = tuple(match[x].shape[axis] for axis in reduce.mixed_axes)
    if not number or not is_static(sizes):
        return None
    count, divides = prod(sizes), node.layer == layers.Binary(Op.DIV)
    if not count or not close(number, count if divides else 1 / count, node.output.dtype):
        return None
    if not divides and feeds_a_discontinuity(editor, node.output):
        return None
    result = editor.add(layers.Reduce(Reduction.MEAN, reduce.layer.keep_dims), *reduce.inputs)
    return reshaped(editor, result, node.output.shape)


@rewrite(_normalized(centered, variance) | as_batch_norm)
def layer_norm(editor: GraphEditor, match: Match) -> Replacement:
    return _normalize(editor, match, center=True)


@rewrite(_normalized(x, _reduced(Reduction.MEAN, unary(Function.SQUARE, x))))
def rms_norm(editor: GraphEditor, match: Match) -> Replacement:
    return _normalize(editor, match, center=False)


def _normalize(editor: GraphEditor, match: Match, center: bool) -> Replacement:
    data, nodes = match[x], matched_nodes(match)
    reductions = [node for node in nodes if isinstance(node.layer, layers.Reduce)]
    axes, *others = {node.mixed_axes for node in reductions}
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(data.shape))
    if others or not axes or not all(_lines_up(node, data.shape, kept) for node in nodes):
        return None
    factors = _compact(match.get(scale), 1), _compact(match.get(shift), 0)
    layer = layers.Normalize(axes, scalar(match[epsilon]) or 0, center)
    return editor.add(layer, data, *factors)


def _lines_up(node: Node, whole: Shape, kept: Shape) -> bool:
    """Return whether each statistic meets the elements that it was computed from, and no others."""
    if not isinstance(node.layer, layers.Binary):
        return not isinstance(node.layer, layers.Reshaping) or node.operands[0].shape != whole
    computed = [tensor.shape for tensor in node.operands if tensor.value is None]
    padded = {(1,) * (len(whole) - len(shape)) + shape for shape in (*computed, node.output.shape)}
    if padded <= {whole, kept} and node.output.rank <= len(whole):
        return True
    uniform = all(t.value is None or scalar(t) is not None for t in node.operands)
    return uniform and set(computed) == {node.output.shape}


def _compact(values: Tensor | None, neutral: float) -> Tensor | None:
    """Reduce a uniform constant to a scalar, or to None if it is neutral.

    It may be shaped like a statistic that has lost its reduced axes.
    """
    number = scalar(values)
    if values is None or number is None:
        return values
    return None if number == neutral else constant(number, values.dtype)


RULES = rounding(sum_to_mean, layer_norm, rms_norm)

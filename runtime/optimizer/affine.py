"""Affine folding moves constant scales and shifts into weights, into norms, and into each other.

Batch norm folding is the usual case. A fold may move a result only by the rounding of what it
replaces, so it never adds two shifts that the data met one by one, and never moves a shift past a
sum. "Product" covers convolutions and fully connected layers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..network import UNBOUNDED, Array, Bounds, Layer, Node, Quantization, Tensor, constant, layers
from ..network.layers import Function, Op
from ..network.pages import empty_like
from .editor import GraphEditor, Replacement, rounding, rule
from .operands import constant_operand, keeps_shape, per_channel, scalar
from .sensitivity import is_moderate, is_sensitive, may_rework, may_sum_exactly

# Of two constants, one that is this much smaller loses half of its digits in their sum.
_ABSORBED_RATIO = 2.0**-12
_ONE: Array = np.ones((), np.float32)
_ZERO: Array = np.zeros((), np.float32)


class Affine(NamedTuple):
    """This is the function x * scale + shift, clamped. Its result has x's shape."""

    x: Tensor
    scale: Array
    shift: Array
    clamp: Bounds = UNBOUNDED
    # This is false if the scale is a rounded reciprocal or product.
    is_exact: bool = True

    @property
    def size(self) -> int:
        return max(self.scale.size, self.shift.size)

    @property
    def is_scalar(self) -> bool:
        return self.scale.size == self.shift.size == 1


def _is_power_of_two(values: Array) -> bool:
    return bool((np.abs(np.frexp(values)[0]) == 0.5).all())


def as_affine(node: Node) -> Affine | None:
    """Return a float32 node as an affine function of its one computed input, if it is one."""
    layer = node.layer
    if not all(t.is_float32 for t in (*node.operands, *node.outputs)):
        return None
    if isinstance(layer, layers.Unary) and layer.function is Function.LINEAR:
        linear = Affine(node.operands[0], _ONE * layer.alpha, _ONE * layer.beta)
        return linear if is_moderate(linear.scale) and np.isfinite(linear.shift) else None
    if not isinstance(layer, layers.Binary) or not (pair := constant_operand(node)):
        return None
    x, uniform = pair[0], scalar(pair[1])
    value = pair[1].real_value() if uniform is None else _ONE * uniform
    x_first = x is node.inputs[0]
    match layer.op:
        case Op.ADD:
            scale, shift = _ONE, value
        case Op.SUB:
            scale, shift = (_ONE, -value) if x_first else (-_ONE, value)
        case Op.MUL:
            scale, shift = value, _ZERO
        case Op.DIV if x_first:
            scale, shift = 1 / value, _ZERO
        case _:
            return None
    if not (keeps_shape(*pair) and is_moderate(scale) and np.isfinite(shift).all()):
        return None
    return Affine(x, scale, shift, layer.clamp, layer.op is not Op.DIV or _is_power_of_two(value))


def affine_before(editor: GraphEditor, x: Tensor) -> Affine | None:
    """Return the unclamped affine function that makes x, if x has only one reader."""
    found = editor.fusable(x, layers.Binary, layers.Unary)
    affine = as_affine(found[0]) if found else None
    return affine if affine and affine.clamp == UNBOUNDED else None


def _times(weights: Array, factors: Array) -> Tensor | None:
    """Return the scaled weights, or None if one overflows."""
    scaled = empty_like(weights, np.result_type(weights, factors))
    try:
        with np.errstate(over="raise"):
            return constant(np.multiply(weights, factors, out=scaled))
    except FloatingPointError:
        return None


def _scaled_filters(editor: GraphEditor, weights: Tensor, scale: Array) -> Tensor | None:
    """Scale each filter. Quantized weights keep their stored integers, and get new scales."""
    quantization = weights.quantization
    if (scale == 1).all():
        return weights
    if quantization is None:
        by_filter = scale.reshape((-1,) + (1,) * (weights.rank - 1))
        # Scaled weights may no longer fit 16 bits, and a few rows are cheap to scale instead.
        pays = editor.may_copy(weights) and not editor.options.few_rows
        return _times(weights.real_value(), by_filter) if pays else None
    if quantization.block and quantization.axis == 1 and weights.rank == 2:
        by_block = replace(quantization, scale=quantization.scale * scale[:, None])
        return Tensor(weights.info._replace(quantization=by_block), value=weights.value)
    if quantization.axis not in (None, 0) or quantization.block or (scale <= 0).any():
        return None
    scaled = Quantization.of(quantization.scale * scale, quantization.zero_point, axis=0)
    return Tensor(weights.info._replace(quantization=scaled), value=weights.value)


def _parameters(node: Node) -> tuple[Tensor, Array] | None:
    """Return the weights and the bias of a float layer that has constant ones."""
    (x, weights, *_), bias = node.operands, node.input(2)
    if weights.value is None or not x.is_float32 or not node.output.is_float32:
        return None
    return weights, bias.real_value() if bias else np.zeros(weights.value.shape[0], np.float32)


def rescaled(
    editor: GraphEditor, node: Node, scale: Array, shift: Array = _ZERO
) -> list[Tensor] | None:
    """Return the weights and bias that scale and shift a node's output, or None if none do."""
    layer, parameters = node.layer, _parameters(node)
    scales, shifts = per_channel(scale), per_channel(shift)
    if parameters is None or scales is None or shifts is None or layer.clamp != UNBOUNDED:
        return None
    bias = parameters[1] * scales
    sizes = np.sort(np.abs(np.broadcast_arrays(bias, shifts)), axis=0)
    loses_digits = ((sizes[0] > 0) & (sizes[0] < _ABSORBED_RATIO * sizes[1])).any()
    if not np.isfinite(bias + shifts).all() or (loses_digits and may_sum_exactly(node)):
        return None
    weights = _scaled_filters(editor, parameters[0], scales)
    return None if weights is None else [weights, constant(bias + shifts)]


@rule(layers.Binary, layers.Unary)
def fold_into_producer(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Fold a scale and a shift into the weights and bias of the product before them."""
    found = next(filter(None, (editor.fusable(x, layers.Weighted) for x in node.operands)), None)
    affine = as_affine(node) if found else None
    if found is None or affine is None:
        return None
    inner, inner_layer = found
    if not may_rework(editor, inner, node.output):
        return None
    constants = rescaled(editor, inner, affine.scale, affine.shift)
    if constants is None:
        return None
    fused = replace(inner_layer, clamp=affine.clamp)
    return editor.add(fused, inner.inputs[0], *constants, *inner.inputs[3:])


@rule(layers.Conv, layers.FullyConnected)
def fold_into_reader(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Fold a scale into the weights of the product after it.

    A shift stays, since it may cancel most of the data, which it must do before the accumulation.
    """
    affine = affine_before(editor, node.operands[0])
    parameters = _parameters(node) if affine and not getattr(layer, "dynamic", None) else None
    if affine is None or affine.shift.any() or parameters is None or parameters[0].quantization:
        return None
    scale, weights = per_channel(affine.scale), parameters[0].real_value()
    if scale is None or not weights.size or not editor.may_copy(parameters[0]):
        return None
    groups, group_channels = getattr(layer, "groups", 1), weights.shape[-1]
    by_filter = np.broadcast_to(scale, groups * group_channels).reshape(groups, group_channels)
    by_filter = by_filter.repeat(len(weights) // groups, 0)
    factors = by_filter.reshape(len(weights), *(1,) * (weights.ndim - 2), group_channels)
    scaled = _times(weights, factors) if may_rework(editor, node, node.output) else None
    return scaled and editor.add(layer, affine.x, scaled, *node.inputs[2:])


@rule(layers.Binary, layers.Unary)
def fold_into_norm(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Fold a scale and a shift into the norm before them, unless that has a shift of its own."""
    found = next(filter(None, (editor.fusable(x, layers.Normalize) for x in node.operands)), None)
    affine = as_affine(node) if found else None
    if found is None or affine is None:
        return None
    norm, norm_scale, norm_shift = found[0], found[0].input(1), found[0].input(2)
    if norm_shift and norm_shift.real_value().any():
        return None
    scale = affine.scale * (norm_scale.real_value() if norm_scale else _ONE)
    if per_channel(scale) is None or per_channel(affine.shift) is None or not is_moderate(scale):
        return None
    factors = [None if (scale == 1).all() else constant(scale)]
    factors += [constant(affine.shift)] if affine.shift.any() else []
    result = editor.add(norm.layer, norm.inputs[0], *factors)
    if affine.clamp == UNBOUNDED:
        return result
    return editor.add(layers.Unary(Function.CLAMP, *affine.clamp), result)


def _emit(editor: GraphEditor, affine: Affine) -> Tensor:
    """Add the fewest layers that compute an affine function."""
    x, scale, shift, clamp, _ = affine
    if affine.is_scalar and clamp == UNBOUNDED:
        # Adding -0 leaves both zeros as they are.
        return editor.add(layers.Unary(Function.LINEAR, scale.item(), shift.item() or -0.0), x)
    if not shift.any():
        return editor.add(layers.Binary(Op.MUL, clamp), x, constant(scale))
    scaled = x if (scale == 1).all() else editor.add(layers.Binary(Op.MUL), x, constant(scale))
    return editor.add(layers.Binary(Op.ADD, clamp), scaled, constant(shift))


def _composed(first: Affine, second: Affine) -> Affine | None:
    """Compose two affine functions, unless that would change too much.

    Two shifts are never added, and a shift passes only a scale that rounds nothing.
    """
    scale = first.scale * second.scale
    combined = np.broadcast(first.scale, first.shift, second.scale, second.shift)
    if combined.size > max(first.size, second.size) or not is_moderate(scale):
        return None
    passes = _is_power_of_two(second.scale)
    if first.shift.any() and (second.shift.any() or not passes):
        return None
    shift = first.shift * second.scale + second.shift
    exact = first.is_exact and second.is_exact and (passes or _is_power_of_two(first.scale))
    return Affine(first.x, scale, shift, second.clamp, exact) if np.isfinite(shift).all() else None


@rule(layers.Binary, layers.Unary)
def merge_steps(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Merge a chain into one LINEAR if its constants are scalars, or else into a Mul and an Add."""

    def allowed(affine: Affine | None) -> Affine | None:
        rounds = affine is not None and not affine.is_exact
        return None if rounds and is_sensitive(editor, node.output) else affine

    affine, steps = allowed(as_affine(node)), 1
    if affine is None:
        return None
    while (first := affine_before(editor, affine.x)) and (
        both := allowed(_composed(first, affine))
    ):
        affine, steps = both, steps + 1
    if affine.is_scalar and affine.clamp == UNBOUNDED:
        shorter = steps > 1 or isinstance(layer, layers.Binary)
    else:
        shorter = steps > max(1, bool(affine.shift.any()) + bool((affine.scale != 1).any()))
    return _emit(editor, affine) if shorter else None


RULES = rounding(fold_into_producer, fold_into_norm, merge_steps, fold_into_reader)

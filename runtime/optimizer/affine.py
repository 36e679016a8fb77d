"""Folds multiplications and additions by constants into weights, and into each other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..network import UNBOUNDED, Array, Bounds, Layer, Node, Quantization, Tensor, constant, layers
from ..network.layers import Function, Op
from .graph import Graph, Replacement, rule
from .operands import constant_operand, keeps_shape, per_channel, scalar
from .padding import may_pad

_LOOKAHEAD = 4
_ONE: Array = np.ones((), np.float32)
_ZERO: Array = np.zeros((), np.float32)


class Affine(NamedTuple):
    """x * scale + shift, clamped. The result has x's shape."""

    x: Tensor
    scale: Array
    shift: Array
    clamp: Bounds = UNBOUNDED

    @property
    def size(self) -> int:
        return max(self.scale.size, self.shift.size)

    @property
    def is_scalar(self) -> bool:
        return self.scale.size == self.shift.size == 1

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.scale).all() and np.isfinite(self.shift).all())


def as_affine(node: Node) -> Affine | None:
    layer = node.layer
    if not all(t.is_float32 for t in (*node.operands, *node.outputs)):
        return None
    if isinstance(layer, layers.Unary) and layer.function is Function.LINEAR:
        return Affine(node.operands[0], _ONE * layer.alpha, _ONE * layer.beta)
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
    affine = Affine(x, scale, shift, layer.clamp)
    return affine if keeps_shape(*pair) and affine.is_finite else None


def affine_before(graph: Graph, x: Tensor) -> Affine | None:
    """The unclamped affine function that makes x for one reader."""
    found = graph.fusable(x, layers.Binary, layers.Unary)
    affine = as_affine(found[0]) if found else None
    return affine if affine and affine.clamp == UNBOUNDED else None


def _scaled_filters(graph: Graph, weights: Tensor, scale: Array) -> Tensor | None:
    quantization = weights.quantization
    if (scale == 1).all():
        return weights
    if quantization is None:
        by_filter = scale.reshape((-1,) + (1,) * (weights.rank - 1))
        return constant(weights.real_value() * by_filter) if graph.may_copy(weights) else None
    if quantization.axis not in (None, 0) or quantization.block or (scale <= 0).any():
        return None
    scaled = Quantization.of(quantization.scale * scale, quantization.zero_point, axis=0)
    return Tensor(weights.info._replace(quantization=scaled), value=weights.value)


def _parameters(node: Node) -> tuple[Tensor, Array] | None:
    """The weights and the bias of a float layer that has constant ones."""
    (x, weights, *_), bias = node.operands, node.input(2)
    if weights.value is None or not x.is_float32 or not node.output.is_float32:
        return None
    return weights, np.zeros(len(weights.value), np.float32) if bias is None else bias.real_value()


def rescaled(graph: Graph, node: Node, scale: Array, shift: Array = _ZERO) -> list[Tensor] | None:
    """The weights and bias with which a node's output is scaled and shifted."""
    layer, parameters = node.layer, _parameters(node)
    scales, shifts = per_channel(scale), per_channel(shift)
    if parameters is None or scales is None or shifts is None or layer.clamp != UNBOUNDED:
        return None
    weights = _scaled_filters(graph, parameters[0], scales)
    return None if weights is None else [weights, constant(parameters[1] * scales + shifts)]


@rule(layers.Binary, layers.Unary)
def fold_into_producer(graph: Graph, node: Node, layer: Layer) -> Replacement:
    found = next(filter(None, (graph.fusable(x, layers.Weighted) for x in node.operands)), None)
    affine = as_affine(node) if found else None
    if found is None or affine is None:
        return None
    inner, inner_layer = found
    constants = rescaled(graph, inner, affine.scale, affine.shift)
    if constants is None:
        return None
    fused = replace(inner_layer, clamp=affine.clamp)
    return graph.add(fused, inner.inputs[0], *constants, *inner.inputs[3:])


@rule(layers.Conv, layers.FullyConnected)
def fold_into_reader(graph: Graph, node: Node, layer: Layer) -> Replacement:
    affine = affine_before(graph, node.operands[0])
    parameters = _parameters(node) if affine and not getattr(layer, "dynamic", None) else None
    if affine is None or parameters is None or parameters[0].quantization:
        return None
    scale, shift = per_channel(affine.scale), per_channel(affine.shift)
    weights, bias = parameters[0].real_value(), parameters[1]
    if scale is None or shift is None or not weights.size or not graph.may_copy(parameters[0]):
        return None
    pads = isinstance(layer, layers.Conv) and may_pad(layer.window, weights.shape[1:-1])
    if pads and shift.any():
        return None
    groups, depth = getattr(layer, "groups", 1), weights.shape[-1]
    grouped = weights.reshape(groups, len(weights) // groups, -1, depth)

    def by_group(values: Array) -> Array:
        return np.broadcast_to(values, groups * depth).reshape(groups, 1, 1, depth)

    if shift.any():
        bias = bias + (grouped * by_group(shift)).sum((2, 3), np.float64).ravel()
    scaled = (grouped * by_group(scale)).reshape(weights.shape)
    return graph.add(layer, affine.x, constant(scaled), constant(bias, np.float32))


@rule(layers.Binary, layers.Unary)
def fold_into_norm(graph: Graph, node: Node, layer: Layer) -> Replacement:
    found = next(filter(None, (graph.fusable(x, layers.Normalize) for x in node.operands)), None)
    affine = as_affine(node) if found else None
    if found is None or affine is None:
        return None
    norm = found[0]
    scale, shift = (
        neutral if tensor is None else tensor.real_value()
        for tensor, neutral in ((norm.input(1), _ONE), (norm.input(2), _ZERO))
    )
    scale, shift = scale * affine.scale, shift * affine.scale + affine.shift
    if per_channel(scale) is None or per_channel(shift) is None:
        return None
    factors = [None if (scale == 1).all() else constant(scale)]
    factors += [constant(shift)] if shift.any() else []
    result = graph.add(norm.layer, norm.inputs[0], *factors)
    if affine.clamp == UNBOUNDED:
        return result
    return graph.add(layers.Unary(Function.CLAMP, *affine.clamp), result)


def feeds_a_step(graph: Graph, tensor: Tensor, depth: int = _LOOKAHEAD) -> bool:
    """Whether a nearby reader, such as a floor, can turn a change in the last bit into a jump."""
    for reader in graph.readers(tensor):
        layer = reader.layer
        if layer.is_discontinuous:
            return True
        passes_on = layer.moves_data or isinstance(layer, layers.Elementwise)
        if depth and passes_on and feeds_a_step(graph, reader.output, depth - 1):
            return True
    return False


def _spell_out(graph: Graph, affine: Affine) -> Tensor:
    """In the fewest layers."""
    x, scale, shift, clamp = affine
    if affine.is_scalar and clamp == UNBOUNDED:
        return graph.add(layers.Unary(Function.LINEAR, scale.item(), shift.item()), x)
    if not shift.any():
        return graph.add(layers.Binary(Op.MUL, clamp), x, constant(scale))
    scaled = x if (scale == 1).all() else graph.add(layers.Binary(Op.MUL), x, constant(scale))
    return graph.add(layers.Binary(Op.ADD, clamp), scaled, constant(shift))


@rule(layers.Binary, layers.Unary)
def merge_steps(graph: Graph, node: Node, layer: Layer) -> Replacement:
    """A chain becomes one LINEAR if its constants are scalars, or else a Mul and an Add."""
    affine, steps = as_affine(node), 1
    if affine is None:
        return None
    while first := affine_before(graph, affine.x):
        combined = np.broadcast(first.scale, first.shift, affine.scale, affine.shift)
        if combined.size > max(first.size, affine.size):
            break
        shift = first.shift * affine.scale + affine.shift
        affine = Affine(first.x, first.scale * affine.scale, shift, affine.clamp)
        steps += 1
    if affine.is_scalar and affine.clamp == UNBOUNDED:
        shorter = steps > 1 or isinstance(layer, layers.Binary)
    else:
        shorter = steps > max(1, bool(affine.shift.any()) + bool((affine.scale != 1).any()))
    if not shorter or not affine.is_finite or feeds_a_step(graph, node.output):
        return None
    return _spell_out(graph, affine)


RULES = (fold_into_producer, fold_into_norm, merge_steps, fold_into_reader)

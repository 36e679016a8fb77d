"""Keeps attention's masks small, and drops the NaN guard that a finite mask makes needless."""

import numpy as np

from ..network import Layer, Node, Tensor, layers
from ..network.layers import Function, Op
from .graph import Graph, Replacement, rule
from .operands import keeps_shape, scalar
from .views import keeps_encoding, source_of


def _is_made_by(tensor: Tensor, *kinds: type[Layer]) -> bool:
    return tensor.producer is not None and isinstance(tensor.producer.layer, kinds)


@rule(layers.Elementwise)
def sink_broadcast(graph: Graph, node: Node, layer: Layer) -> Replacement:
    """Work on a tensor before it is expanded. Often the layer's own broadcasting is enough."""
    wide = next((t for t in node.operands if _is_made_by(t, layers.Broadcast)), None)
    if wide is None or wide.producer is None or not keeps_encoding(wide):
        return None
    inputs = [source_of(wide) if tensor is wide else tensor for tensor in node.operands]
    others = [tensor for tensor in node.operands if tensor is not wide]
    if any(keeps_shape(other, wide) for other in others):
        return graph.repeat(node, inputs)
    if any(other.value is None for other in others) or node.output.quantization:
        return None
    (small,) = graph.repeat(node, inputs)
    graph.sources = wide.producer.sources
    return graph.add(layers.Broadcast(), small, wide.producer.inputs[1])


def _is_finite_mask(mask: Tensor) -> bool:
    while _is_made_by(mask, layers.Reshaping, layers.Broadcast, layers.Slice):
        mask = source_of(mask)
    choices = (
        mask.producer.operands[1:] if mask.producer and _is_made_by(mask, layers.Select) else [mask]
    )
    return all(t.value is not None and np.isfinite(t.real_value()).all() for t in choices)


@rule(layers.Select)
def drop_nan_guard(graph: Graph, node: Node, layer: layers.Select) -> Replacement:
    """PyTorch zeroes the softmax of a row that is masked with -inf throughout, which is NaN."""
    test, zero, weights = node.operands
    if test.producer is None or test.producer.layer != layers.Unary(Function.IS_NAN):
        return None
    if source_of(test) is not weights or not _is_made_by(weights, layers.Softmax):
        return None
    if scalar(zero) != 0 or not keeps_shape(weights, zero) or node.output.quantization:
        return None
    assert weights.producer and isinstance(weights.producer.layer, layers.Softmax)
    if weights.dtype.itemsize < 4 or abs(weights.producer.layer.beta) > 1:
        return None  # a finite mask could overflow
    scores = source_of(weights)
    terms = [scores]
    if scores.producer and scores.producer.layer == layers.Binary(Op.ADD):
        terms = scores.producer.operands
    masks = [term for term in terms if not _is_made_by(term, layers.MatMul)]
    return weights if len(masks) < len(terms) and all(map(_is_finite_mask, masks)) else None


RULES = (sink_broadcast, drop_nan_guard)

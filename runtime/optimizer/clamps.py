"""Clamp fusion puts a ReLU, a ReLU6 or any other clamp into the layer before it.

A kernel clamps its results before it stores them, which saves a pass over memory. A Max or Min with
a constant is first converted to a clamp.
"""

from dataclasses import replace

import numpy as np

from ..network import UNBOUNDED, Bounds, Node, Tensor, integer_range, layers
from ..network.layers import Function, Op
from .editor import GraphEditor, Replacement, rule
from .operands import constant_operand, keeps_shape, scalar


def _composed(first: Bounds, second: Bounds) -> Bounds:
    """Return the one clamp that equals the first followed by the second."""
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return low, high


def _saturation_suffices(result: Tensor, bounds: Bounds) -> bool:
    """Return whether the quantized range lies within the bounds, so that the clamp does nothing."""
    if result.quantization is None or not result.quantization.per_tensor:
        return False
    stored = result.quantization.quantize(np.array(bounds), result.dtype)
    return tuple(stored.tolist()) == integer_range(result.dtype)


@rule(layers.Binary)
def bound_to_clamp(editor: GraphEditor, node: Node, layer: layers.Binary) -> Replacement:
    if layer.op not in (Op.MAX, Op.MIN) or not (pair := constant_operand(node)):
        return None
    x, bound = pair[0], scalar(pair[1])
    if bound is None or np.isnan(bound) or not x.is_float32 or not keeps_shape(*pair):
        return None
    bounds = (bound, UNBOUNDED[1]) if layer.op is Op.MAX else (UNBOUNDED[0], bound)
    return editor.add_like(
        node.output, layers.Unary(Function.CLAMP, *_composed(bounds, layer.clamp)), x
    )


@rule(layers.Unary)
def fuse_clamp(editor: GraphEditor, node: Node, layer: layers.Unary) -> Replacement:
    x, bounds = node.operands[0], (layer.alpha, layer.beta)
    if layer.function is not Function.CLAMP or x.info.encoding != node.output.info.encoding:
        return None
    if x.real_dtype.kind != "f" or editor.must_keep_rounding(x) or np.isnan(bounds).any():
        return None
    if _saturation_suffices(x, bounds):
        return x
    found = editor.fusable(x, layers.Clamping, layers.Unary)
    if found is None:
        return None
    inner, first = found
    if not isinstance(first, layers.Unary):
        fused = replace(first, clamp=_composed(first.clamp, bounds))
    elif first.function is Function.CLAMP:
        fused = layers.Unary(Function.CLAMP, *_composed((first.alpha, first.beta), bounds))
    else:
        return None
    return editor.repeat(inner, inner.inputs, fused)


RULES = (bound_to_clamp, fuse_clamp)

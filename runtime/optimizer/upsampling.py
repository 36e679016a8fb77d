"""Resize sinking runs a pointwise convolution before the upsampling that feeds it, to save work.

That is valid because one mixes only channels, and the other only pixels, with weights that sum to
1. A clamp commutes only with nearest-neighbour upsampling, so it otherwise stays last.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ..network import UNBOUNDED, Node, Tensor, constant, is_static, layers
from ..network.layers import Function, Op
from ..network.shapes import typical
from .editor import GraphEditor, Replacement, rounding, rule
from .operands import known_size
from .padding import may_pad
from .sensitivity import may_rework
from .views import source_of

_LEAST_GROWTH = 2
# With fewer input channels than this, a wider Resize costs more than the convolution saves.
_LEAST_CHANNELS = 32


def _is_pointwise(node: Node, layer: layers.Conv) -> bool:
    weights = node.operands[1]
    if not all(t.is_float32 for t in (*node.operands, node.output)) or layer.groups != 1:
        return False
    kernel = weights.shape[1:-1]
    return set(kernel + layer.window.strides) == {1} and not may_pad(layer.window, kernel)


def _upsampling(editor: GraphEditor, x: Tensor, filters: int) -> Node | None:
    """Return the Resize that makes x, if the convolution is cheaper before it."""
    found = editor.fusable(x, layers.Resize)
    if found is None or not source_of(x).is_float32:
        return None
    node, layer = found
    if layer.coordinates is layers.Coordinates.CROP or {0, x.rank - 1} & set(layer.axes):
        return None
    before, after, scales = source_of(x).shape[1:-1], x.shape[1:-1], node.input(1)
    if scales is not None and scales.value is not None and not is_static(after):
        grows = scales.array.prod() >= _LEAST_GROWTH
    else:
        grows = prod(map(typical, after)) >= _LEAST_GROWTH * prod(map(typical, before))
    return node if grows and known_size(x.shape[-1]) >= min(filters, _LEAST_CHANNELS) else None


@rule(layers.Conv)
def convolve_first(editor: GraphEditor, node: Node, layer: layers.Conv) -> Replacement:
    x, weights, *_ = node.operands
    if not editor.fusable(x, layers.Resize) or not _is_pointwise(node, layer):
        return None
    resize = _upsampling(editor, x, known_size(weights.shape[0]))
    if resize is None or not may_rework(editor, node, node.output):
        return None
    assert isinstance(resize.layer, layers.Resize)
    copies = resize.layer.interpolation is layers.Interpolation.NEAREST
    early, late = (layer.clamp, UNBOUNDED) if copies else (UNBOUNDED, layer.clamp)
    editor.sources = node.sources
    small = editor.add(replace(layer, clamp=early), source_of(x), *node.inputs[1:])
    editor.sources = resize.sources
    result = editor.add(resize.layer, small, *resize.inputs[1:])
    editor.sources = node.sources
    return result if late == UNBOUNDED else editor.add(layers.Unary(Function.CLAMP, *late), result)


@rule(layers.Conv)
def convolve_part_first(editor: GraphEditor, node: Node, layer: layers.Conv) -> Replacement:
    """Convolve the upsampled part of a Concat before its Resize.

    Over concatenated channels, a convolution is the sum of those over the parts.
    """
    x, weights, *_ = node.operands
    found = editor.fusable(x, layers.Concat)
    if found is None or not _is_pointwise(node, layer) or found[1].axis % x.rank != x.rank - 1:
        return None
    parts, filters = found[0].operands, known_size(weights.shape[0])
    resize = next(filter(None, (_upsampling(editor, part, filters) for part in parts)), None)
    if resize is None or parts.count(resize.output) > 1 or not all(t.is_float32 for t in parts):
        return None
    if not may_rework(editor, node, node.output):
        return None
    others = [part for part in parts if part is not resize.output]
    sizes = [known_size(part.shape[-1]) for part in parts]
    upsampled = np.repeat([part is resize.output for part in parts], sizes)
    values, plain = weights.real_value(), replace(layer, clamp=UNBOUNDED)
    editor.sources = node.sources
    share = editor.add(plain, source_of(resize.output), constant(values[..., upsampled]))
    if set(share.shape[1:-1]) != {1}:  # A single pixel broadcasts by itself.
        editor.sources = resize.sources
        share = editor.add(resize.layer, share, *resize.inputs[1:])
    editor.sources = found[0].sources
    rest = others[0] if len(others) == 1 else editor.add(found[1], *others)
    editor.sources = ()
    main = editor.add(plain, rest, constant(values[..., ~upsampled]), *node.inputs[2:])
    return editor.add(layers.Binary(Op.ADD, layer.clamp), main, share)


RULES = rounding(convolve_first, convolve_part_first)

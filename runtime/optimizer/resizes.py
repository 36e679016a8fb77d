"""Narrows a Resize to the axes that it can change.

PyTorch exports computed scales as a Concat of ones, for the batch and the channels, with the rest.
Without this rule those two axes would lose their static sizes, and take a pass of their own.
"""

from dataclasses import replace

from ..network import Node, layers
from ..network.layers import Coordinates
from .editor import GraphEditor, Replacement, checking, rule


@rule(layers.Resize)
@checking
def drop_unit_scales(editor: GraphEditor, node: Node, layer: layers.Resize) -> Replacement:
    scales = node.input(1)
    concat = scales.producer if scales else None
    # These coordinates move the pixels even at a scale of one.
    shifts = layer.coordinates in (Coordinates.CROP, Coordinates.TF_HALF_PIXEL)
    if not concat or not isinstance(concat.layer, layers.Concat) or node.input(2) or shifts:
        return None
    first, *rest = concat.operands
    if not rest or first.rank != 1 or not (first.real_value() == 1).all():
        return None
    narrowed = replace(layer, axes=layer.axes[first.static_size(0) :])
    return editor.repeat(node, [node.inputs[0], editor.concat(rest)], narrowed)

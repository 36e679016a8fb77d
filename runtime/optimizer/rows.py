"""Reshape sinking moves a Reshape below layers that treat each row alone.

It sinks if it then meets another Reshape, or if it stood between a layer with weights and an
activation, bias or residual that could be fused into that layer.
"""

from ..network import Node, Tensor, layers
from .editor import GraphEditor, Replacement, rule
from .operands import keeps_shape, per_channel
from .views import keeps_encoding, reshaped, source_of

_LOOKAHEAD = 8


def _is_row(tensor: Tensor, x: Tensor) -> bool:
    """Return whether the tensor is a constant that varies only along x's last axis."""
    by_channel = tensor.value is not None and per_channel(tensor.array) is not None
    return by_channel and keeps_shape(x, tensor)


def _treats_rows_alone(node: Node, x: Tensor) -> bool:
    layer, others = node.layer, [tensor for tensor in node.operands if tensor is not x]
    if not isinstance(layer, layers.RowWise) or not x.rank:
        return False
    if isinstance(layer, layers.Binary):
        return all(_is_row(other, x) or other.shape == x.shape for other in others)
    if any(parameter.value is None for parameter in node.operands[1:]):
        return False
    if isinstance(layer, layers.Weighted):
        return True
    return node.mixed_axes in ((), (x.rank - 1,)) and all(_is_row(other, x) for other in others)


def _leads_to_reshape(editor: GraphEditor, x: Tensor) -> bool:
    for _ in range(_LOOKAHEAD):
        reader = editor.only_reader(x)
        if reader and isinstance(reader.layer, layers.Reshaping):
            return True
        if reader is None or _has_two_sources(reader) or not _treats_rows_alone(reader, x):
            return False
        x = reader.output
    return False


def _has_two_sources(node: Node) -> bool:
    return sum(tensor.value is None for tensor in node.operands) > 1


@rule(layers.RowWise)
def sink_reshape(editor: GraphEditor, node: Node, layer: layers.RowWise) -> Replacement:
    x = next((t for t in node.operands if editor.fusable(t, layers.Reshaping)), None)
    if x is None or not keeps_encoding(x) or not _treats_rows_alone(node, x):
        return None
    if x.producer is None or any(tensor.value is None for tensor in x.producer.operands[1:]):
        return None
    source = source_of(x)
    if source.shape[-1:] != x.shape[-1:] and not isinstance(layer, layers.Unary):
        return None
    residual = getattr(layer, "op", None) is layers.Op.ADD
    fuses = isinstance(layer, layers.Elementwise) and (residual or not _has_two_sources(node))
    if not (fuses and editor.fusable(source, layers.Weighted)) and not _leads_to_reshape(editor, x):
        return None

    def moved(tensor: Tensor | None) -> Tensor | None:
        if tensor is x:
            return source
        if tensor is None or isinstance(layer, layers.Weighted):
            return tensor
        return reshaped(editor, tensor, tensor.shape[-1:] if _is_row(tensor, x) else source.shape)

    (result,) = editor.repeat(node, list(map(moved, node.inputs)), layer.for_rows(source.rank))
    editor.sources = x.producer.sources
    return reshaped(editor, result, node.output.shape)


RULES = (sink_reshape,)

"""Float promotion runs a float16 or bfloat16 graph in float32, without rounding between layers.

The rounding stays before a discontinuous layer, such as a floor, and where the file itself casts
there and back. Elements that are only moved stay as they are, so an embedding table or a KV cache
is not widened.
"""

from ..network import FLOAT32, Layer, Node, Tensor, constant, layers
from ..network.layers.conversion import Bitcast, Conversion
from ..network.layers.foreign import Opaque
from ..network.types import is_16_bit_float
from .editor import GraphEditor, Replacement, rounding, rule


def _is_half(tensor: Tensor | None) -> bool:
    return tensor is not None and is_16_bit_float(tensor.dtype) and not tensor.info.sequence


def _unrounded(tensor: Tensor) -> Tensor | None:
    """Return the float32 tensor that this one was cast from, if there is one."""
    node = tensor.producer
    is_cast = node and isinstance(node.layer, layers.Cast) and node.operands[0].is_float32
    return node.operands[0] if node and is_cast else None


def _widened(editor: GraphEditor, tensor: Tensor, keeps_rounding: bool) -> Tensor:
    if tensor.value is None:
        source = None if keeps_rounding else _unrounded(tensor)
        return source or editor.add(layers.Cast(FLOAT32), tensor)
    copies = editor.findings[_widened]
    if tensor not in copies:  # Many layers may read one matrix.
        copies[tensor] = constant(tensor.array, FLOAT32, name=tensor.name)
    wide: Tensor = copies[tensor]
    return wide


def _can_widen(node: Node, layer: Layer) -> bool:
    if not layer.pure or layer.takes_containers or layer.makes_sequence or node.subgraphs:
        return False
    if isinstance(layer, Bitcast | Conversion | Opaque) or layer.keeps_16_bit_floats:
        return False
    if layer.moves_data or isinstance(layer, layers.ShapeOf):
        computed = [tensor for tensor in node.data if tensor.value is None]
        return bool(computed) and all(map(_unrounded, computed))
    return True


@rule(Layer)
def widen(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Compute a node in float32, and cast its results back for the readers that need that."""
    if not any(map(_is_half, node.inputs)) or not _can_widen(node, layer):
        return None
    inputs = [
        _widened(editor, tensor, layer.is_discontinuous) if tensor and _is_half(tensor) else tensor
        for tensor in node.inputs
    ]
    editor.sources, results = node.sources, []
    for new, old in zip(editor.repeat(node, inputs), node.outputs, strict=True):
        if new.dtype != old.dtype:
            new.name, new.origin = old.name, old.origin
            new.info = new.info._replace(shape=old.info.shape or new.info.shape)
        narrowing = layers.Cast(old.dtype, implicit=True)
        results.append(new if new.dtype == old.dtype else editor.add(narrowing, new))
    return results


@rule(layers.Cast)
def drop_rounding(editor: GraphEditor, node: Node, layer: layers.Cast) -> Replacement:
    """Remove a cast to 16 bits and back, unless the file asks for both or a reader could jump."""
    x = node.operands[0]
    source = _unrounded(x) if _is_half(x) and layer.to == FLOAT32 else None
    if source is None or x.producer is None or not isinstance(x.producer.layer, layers.Cast):
        return None
    jumps = any(reader.layer.is_discontinuous for reader in editor.readers(node.output))
    return source if (layer.implicit or x.producer.layer.implicit) and not jumps else None


RULES = rounding(widen, drop_rounding)

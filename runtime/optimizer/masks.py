"""Broadcast sinking moves an explicit Broadcast below the elementwise layers that read it.

Exporters expand an attention mask to its full shape and then compute on it. After this pass, that
work is done on the small tensor.
"""

from ..network import Layer, Node, Tensor, layers
from .editor import GraphEditor, Replacement, rule
from .operands import keeps_shape
from .views import keeps_encoding, source_of


def _is_made_by(tensor: Tensor, *kinds: type[Layer]) -> bool:
    return tensor.producer is not None and isinstance(tensor.producer.layer, kinds)


@rule(layers.Elementwise)
def sink_broadcast(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Work on a tensor before it is expanded. Often the layer's own broadcasting is enough."""
    wide = next((t for t in node.operands if _is_made_by(t, layers.Broadcast)), None)
    if wide is None or wide.producer is None or not keeps_encoding(wide):
        return None
    inputs = [source_of(wide) if tensor is wide else tensor for tensor in node.operands]
    others = [tensor for tensor in node.operands if tensor is not wide]
    if any(keeps_shape(other, wide) for other in others):
        return editor.repeat(node, inputs)
    if any(other.value is None for other in others) or node.output.quantization:
        return None
    (small,) = editor.repeat(node, inputs)
    editor.sources = wide.producer.sources
    return editor.add(layers.Broadcast(), small, wide.producer.inputs[1])


RULES = (sink_broadcast,)

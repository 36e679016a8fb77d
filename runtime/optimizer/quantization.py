"""Folds Quantize and Dequantize layers into the tensors of the layer between them.

Dequantize sinks below Transposes and Reshapes, and Quantize rises above them and above clamps,
until the two enclose one layer.
"""

from ..network import Layer, Node, Tensor, layers
from ..network.layers import Function
from .editor import GraphEditor, Replacement, rounding, rule
from .operands import scalar
from .views import reshaped, source_of, transposed


def _codes(tensor: Tensor) -> Tensor | None:
    """The quantized tensor that has the same real values."""
    if tensor.producer and isinstance(tensor.producer.layer, layers.Dequantize):
        tensor = source_of(tensor)
    return tensor if tensor.quantization and tensor.dtype.kind != "f" else None


def _is_ordinary(tensor: Tensor) -> bool:
    """One scale, and a positive one: then the codes are ordered as the real values are."""
    quantization = tensor.quantization
    return quantization is not None and quantization.per_tensor and bool(quantization.scale > 0)


@rule(layers.Reinterpret)
def merge_reinterprets(editor: GraphEditor, node: Node, layer: layers.Reinterpret) -> Replacement:
    """Also across views and gathers of plain integers, until it meets its pair or a constant."""
    x = node.operands[0]
    if x.producer and isinstance(x.producer.layer, layers.Reinterpret):
        codes = source_of(x)
        codes.name = codes.name or x.name
        return editor.add_like(node.output, layer, codes)
    view = editor.fusable(x, layers.Rearranging, layers.Gather)
    if view is None or x.quantization or not _is_ordinary(node.output):
        return None
    inner, *rest = view[0].inputs
    return editor.add(view[1], editor.add_like(node.output, layer, inner), *rest)


@rule(layers.Rearranging)
def sink_dequantize(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    x = node.operands[0]
    codes = _codes(x)
    if codes is None or codes is x or not node.output.is_float32:
        return None
    if codes.value is None:
        if not _is_ordinary(codes):
            return None
        moved = editor.add(layer, codes, *node.inputs[1:])
    elif isinstance(layer, layers.Transpose):
        moved = transposed(editor, codes, layer.permutation)
    else:
        moved = reshaped(editor, codes, node.output.shape)
    assert x.producer
    editor.sources = x.producer.sources
    return editor.add(layers.Dequantize(), moved)


@rule(layers.Product)
def keep_weights_quantized(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    x, weights, *rest = node.inputs
    codes = weights and _codes(weights)
    if codes is None or codes is weights or codes.value is None:
        return None
    return editor.repeat(node, [x, codes, *rest])


@rule(layers.Gather)
def gather_codes(editor: GraphEditor, node: Node, layer: layers.Gather) -> Replacement:
    table, indices = node.operands
    codes = _codes(table)
    if codes is None or codes is table or codes.value is None:
        return None
    rows = editor.add(layer, codes, indices)
    return editor.add(layers.Dequantize(), rows) if rows.quantization else rows


@rule(layers.Quantize)
def requantize(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    x = node.operands[0]
    codes = _codes(x)
    if codes is None or codes is x or editor.must_keep_rounding(codes):
        return None
    return editor.add_like(node.output, layer, codes)


def _quantized_inputs(node: Node) -> list[Tensor | None] | None:
    inputs = list(node.inputs)
    for index in range(2 if isinstance(node.layer, layers.Product) else len(node.data)):
        codes = _codes(node.operands[index])
        is_weight = index == 1 and isinstance(node.layer, layers.Product)
        if codes is None or not (_is_ordinary(codes) or (is_weight and codes.value is not None)):
            return None
        inputs[index] = codes
    if isinstance(node.layer, layers.Product) and (bias := node.input(2)):
        inputs[2] = _codes(bias) or bias
    return inputs


@rule(layers.Quantize)
def quantize_layer(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    x = node.operands[0]
    found = editor.fusable(x, Layer)
    encodes_floats = x.is_float32 and _is_ordinary(node.output)
    if found is None or not found[1].takes_quantized or not encodes_floats:
        return None
    inner, inner_layer = found
    if getattr(inner_layer, "dynamic", None):
        return None
    inputs = _quantized_inputs(inner)
    if inputs and isinstance(inner_layer, layers.Pad) and (fill := inner.input(2)):
        # The fill is a real value, not a code. Without one, it is a real zero.
        inputs = inputs[:2] if scalar(_codes(fill) or fill) == 0 else None
    if inputs is None or editor.must_keep_rounding(node.output):
        return None
    return editor.add_like(node.output, inner_layer, *inputs)


@rule(layers.Split)
def split_codes(editor: GraphEditor, node: Node, layer: layers.Split) -> Replacement:
    x = node.operands[0]
    codes = _codes(x)
    if codes is None or codes is x or not _is_ordinary(codes):
        return None
    parts = editor.add_many(layer, codes, *node.inputs[1:])
    return [editor.add(layers.Dequantize(), part) for part in parts]


@rule(layers.Quantize)
def raise_quantize(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    x = node.operands[0]
    found = editor.fusable(x, layers.Rearranging, layers.Unary)
    if found is None or not x.is_float32 or not _is_ordinary(node.output):
        return None
    inner, inner_layer = found
    if isinstance(inner_layer, layers.Unary) and inner_layer.function is not Function.CLAMP:
        return None
    if editor.must_keep_rounding(node.output):
        return None
    editor.sources = node.sources
    codes = editor.add_like(node.output, layer, inner.inputs[0])
    editor.sources = inner.sources
    return editor.add_like(node.output, inner_layer, codes, *inner.inputs[1:])


RULES = (
    merge_reinterprets, sink_dequantize, *rounding(keep_weights_quantized), gather_codes,
    split_codes, requantize, *rounding(quantize_layer), raise_quantize,
)  # fmt: skip

"""QDQ fusion converts Dequantize, a float layer and Quantize to that layer on quantized tensors.

Backends can then use integer kernels. Dequantize sinks below Transposes and Reshapes, and Quantize
rises above them and above clamps, until the two enclose one layer.
"""

from ..network import Layer, Node, Tensor, layers
from ..network.layers import Function
from .editor import GraphEditor, Replacement, rounding, rule
from .operands import scalar
from .views import reshaped, source_of, transposed


def _quantized_source(tensor: Tensor) -> Tensor | None:
    """Return the quantized tensor that has the same real values, if there is one."""
    if tensor.producer and isinstance(tensor.producer.layer, layers.Dequantize):
        tensor = source_of(tensor)
    return tensor if tensor.quantization and tensor.dtype.kind != "f" else None


def _has_one_positive_scale(tensor: Tensor) -> bool:
    """Return whether there is one positive scale, so stored integers sort as real values do."""
    quantization = tensor.quantization
    return quantization is not None and quantization.per_tensor and bool(quantization.scale > 0)


@rule(layers.Reinterpret)
def merge_reinterprets(editor: GraphEditor, node: Node, layer: layers.Reinterpret) -> Replacement:
    """Merge two Reinterprets, or raise one above a view or a gather of plain integers.

    It rises until it meets its pair or a constant.
    """
    x = node.operands[0]
    if x.producer and isinstance(x.producer.layer, layers.Reinterpret):
        quantized = source_of(x)
        quantized.name, quantized.origin = quantized.name or x.name, quantized.origin or x.origin
        return editor.add_like(node.output, layer, quantized)
    view = editor.fusable(x, layers.Rearranging, layers.Gather)
    if view is None or x.quantization or not _has_one_positive_scale(node.output):
        return None
    inner, *rest = view[0].inputs
    return editor.add(view[1], editor.add_like(node.output, layer, inner), *rest)


@rule(layers.Rearranging)
def sink_dequantize(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    x = node.operands[0]
    quantized = _quantized_source(x)
    if quantized is None or quantized is x or not node.output.is_float32:
        return None
    if quantized.value is None:
        if not _has_one_positive_scale(quantized):
            return None
        moved = editor.add(layer, quantized, *node.inputs[1:])
    elif isinstance(layer, layers.Transpose):
        moved = transposed(editor, quantized, layer.permutation)
    else:
        moved = reshaped(editor, quantized, node.output.shape)
    assert x.producer
    editor.sources = x.producer.sources
    return editor.add(layers.Dequantize(), moved)


@rule(layers.Product)
def keep_weights_quantized(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Give a product its quantized weights, so that constant folding does not dequantize them."""
    x, weights, *rest = node.inputs
    quantized = weights and _quantized_source(weights)
    if quantized is None or quantized is weights or quantized.value is None:
        return None
    return editor.repeat(node, [x, quantized, *rest])


@rule(layers.Gather)
def gather_quantized(editor: GraphEditor, node: Node, layer: layers.Gather) -> Replacement:
    """Gather from a quantized embedding table, and dequantize only the rows that are read."""
    table, indices = node.operands
    quantized = _quantized_source(table)
    if quantized is None or quantized is table or quantized.value is None:
        return None
    rows = editor.add(layer, quantized, indices)
    return editor.add(layers.Dequantize(), rows) if rows.quantization else rows


@rule(layers.Quantize)
def requantize(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    """Convert Dequantize then Quantize to one Quantize of the quantized tensor."""
    x = node.operands[0]
    quantized = _quantized_source(x)
    if quantized is None or quantized is x or editor.must_keep_rounding(quantized):
        return None
    return editor.add_like(node.output, layer, quantized)


def _quantized_inputs(node: Node) -> list[Tensor | None] | None:
    inputs = list(node.inputs)
    for index in range(2 if isinstance(node.layer, layers.Product) else len(node.data)):
        quantized = _quantized_source(node.operands[index])
        is_weight = index == 1 and isinstance(node.layer, layers.Product)
        if quantized is None:
            return None
        if not (_has_one_positive_scale(quantized) or (is_weight and quantized.value is not None)):
            return None
        inputs[index] = quantized
    if isinstance(node.layer, layers.Product) and (bias := node.input(2)):
        inputs[2] = _quantized_source(bias) or bias
    return inputs


@rule(layers.Quantize)
def quantize_layer(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    """Fold a Quantize, and the Dequantizes of the inputs, into the layer between them."""
    x = node.operands[0]
    found = editor.fusable(x, Layer)
    quantizes_floats = x.is_float32 and _has_one_positive_scale(node.output)
    if found is None or not found[1].takes_quantized or not quantizes_floats:
        return None
    inner, inner_layer = found
    if getattr(inner_layer, "dynamic", None):
        return None
    inputs = _quantized_inputs(inner)
    if inputs and isinstance(inner_layer, layers.Pad) and (fill := inner.input(2)):
        # The fill is a real value, not a stored integer. Without one, it is a real zero.
        inputs = inputs[:2] if scalar(_quantized_source(fill) or fill) == 0 else None
    if inputs is None or editor.must_keep_rounding(node.output):
        return None
    return editor.add_like(node.output, inner_layer, *inputs)


@rule(layers.Split)
def split_quantized(editor: GraphEditor, node: Node, layer: layers.Split) -> Replacement:
    x = node.operands[0]
    quantized = _quantized_source(x)
    if quantized is None or quantized is x or not _has_one_positive_scale(quantized):
        return None
    parts = editor.add_many(layer, quantized, *node.inputs[1:])
    return [editor.add(layers.Dequantize(), part) for part in parts]


@rule(layers.Quantize)
def raise_quantize(editor: GraphEditor, node: Node, layer: layers.Quantize) -> Replacement:
    x = node.operands[0]
    found = editor.fusable(x, layers.Rearranging, layers.Unary)
    if found is None or not x.is_float32 or not _has_one_positive_scale(node.output):
        return None
    inner, inner_layer = found
    if isinstance(inner_layer, layers.Unary) and inner_layer.function is not Function.CLAMP:
        return None
    if editor.must_keep_rounding(node.output):
        return None
    editor.sources = node.sources
    quantized = editor.add_like(node.output, layer, inner.inputs[0])
    editor.sources = inner.sources
    return editor.add_like(node.output, inner_layer, quantized, *inner.inputs[1:])


RULES = (
    merge_reinterprets,
    sink_dequantize,
    *rounding(keep_weights_quantized),
    gather_quantized,
    split_quantized,
    requantize,
    *rounding(quantize_layer),
    raise_quantize,
)

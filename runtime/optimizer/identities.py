"""Identity elimination removes layers that change nothing.

Each layer says through `is_identity` when that is so. The other rules are the algebraic
simplifications that must look at a constant's values or at a second node.
"""

from ..network import UNBOUNDED, Layer, Node, Tensor, layers
from ..network.layers import Function, Op
from .editor import GraphEditor, Replacement, rule
from .operands import keeps_shape, known_size

_NEUTRAL = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.POW: 1}


def _same_type(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.quantization == b.quantization


@rule(Layer)
def identity(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    x = node.input(0)
    is_identity = x and node.outputs and layer.is_identity(node.inputs, node.output)
    return x if x and is_identity and _same_type(x, node.output) else None


@rule(layers.Binary)
def neutral_operand(editor: GraphEditor, node: Node, layer: layers.Binary) -> Replacement:
    """Remove x + 0, x - 0, x * 1, x / 1 and x ** 1."""
    if layer.op not in _NEUTRAL or editor.must_keep_rounding(node.output):
        return None
    x, other = node.operands
    if x.value is not None and layer.op in (Op.ADD, Op.MUL):
        x, other = other, x
    if other.value is None or not _same_type(x, node.output) or not keeps_shape(x, other):
        return None
    values, neutral = other.real_value(), _NEUTRAL[layer.op]
    if (values.size and values.flat[0] != neutral) or not (values == neutral).all():
        return None
    if layer.clamp == UNBOUNDED:
        return x
    return editor.add_like(x, layers.Unary(Function.CLAMP, *layer.clamp), x)


@rule(layers.Slice)
def slice_of_concat(editor: GraphEditor, node: Node, layer: layers.Slice) -> Replacement:
    """Replace a Slice that takes exactly one of a Concat's parts with that part."""
    x = node.operands[0]
    concat = x.producer
    if concat is None or not isinstance(concat.layer, layers.Concat):
        return None
    joined, starts, ends = concat.layer.axis % x.rank, *node.operands[1:3]
    cuts = layer.bounds(x.rank, starts, ends, node.input(3), node.input(4))
    taken = {
        axis: layer.indices(*map(known_size, (x.shape[axis], *bounds))) for axis, *bounds in cuts
    }
    along = taken.pop(joined, None)
    if any(indices != range(known_size(x.shape[axis])) for axis, indices in taken.items()):
        return None
    start = 0
    for part in concat.operands:
        end = start + known_size(part.shape[joined])
        if along == range(start, end) and _same_type(part, x) and _same_type(x, node.output):
            return part
        start = end
    return None


RULES = (slice_of_concat, identity, neutral_operand)

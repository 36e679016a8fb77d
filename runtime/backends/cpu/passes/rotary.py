"""Finds rotary position embeddings, which rotate pairs of features by an angle.

Two spellings are matched. ONNX's operators expand into two rotated parts that are then
concatenated. PyTorch models compute `x * cos + rotate_half(x) * sin`.
"""

from ....network import Node, layers
from ....network.layers import Function, Op
from ....network.layers.fused import RotaryEmbedding, body_of
from ....optimizer.formula import Applied, Match, Term, applied, matched_nodes, unary
from .readers import Readers

a, b, cos, sin, whole = (Term(lambda tensor: tensor.is_float32) for _ in range(5))
first, second = a * cos - b * sin, b * cos + a * sin
_PAIRS = applied(layers.Concat, first, second) | applied(
    layers.Concat, applied(layers.Reshaping, first), applied(layers.Reshaping, second)
)
swapped = Applied(layers.Concat, bool, unary(Function.NEG, b), a)
_HALVES = whole * cos + swapped * sin


def match_rotary(node: Node, readers: Readers) -> RotaryEmbedding | None:
    is_concat = isinstance(node.layer, layers.Concat) and len(node.inputs) > 1
    if not is_concat and node.layer != layers.Binary(Op.ADD):
        return None
    for match in (_PAIRS if is_concat else _HALVES).matches(node.output, {}):
        nodes = matched_nodes(match)
        if not readers.are_private(nodes, node) or not all(t.is_float32 for t in node.operands):
            continue
        body = body_of(sorted(nodes, key=readers.order.__getitem__))
        roles = match[a], match[b], match[cos], match[sin]
        if not {*roles, match.get(whole, roles[0])} <= {*body.inputs}:
            continue
        if is_concat and set(node.operands[2:]) <= {*body.inputs}:
            return RotaryEmbedding(body, *roles, node, (match[first], match[second]))
        if not is_concat and (concat := _concat_of(match)):
            return RotaryEmbedding(body, *roles, concat, whole=match[whole])
    return None


def _concat_of(match: Match) -> Node | None:
    concat = match[swapped].producer
    return concat if concat and len(concat.inputs) == 2 else None

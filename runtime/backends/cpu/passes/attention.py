"""Finds attention: a matmul, operations on each row of scores, and a second matmul.

Exporters spell out masks, scales, soft caps and sinks in many ways. So no fixed pattern is matched:
the operations are collected as a list, of which exactly one must be a softmax.
"""

from typing import TypeAlias

from ....network import Node, Tensor, layers
from ....network.layers import Function, Op
from ....network.layers.fused import Attention, ScoreOp, ScoreStep, body_of
from ....optimizer.operands import scalar
from ..arguments.structs import MAX_SCORE_STEPS
from .readers import Readers

# A match is an operation on the scores, with the nodes that spell it out.
_Match: TypeAlias = tuple[ScoreStep, list[Node]] | None


def match_attention(first: Node, readers: Readers) -> Attention | None:
    if not _is_float_matmul(first):
        return None
    nodes, steps = [first], list[ScoreStep]()
    while len(steps) <= MAX_SCORE_STEPS:
        nodes += readers.reshapes_after(nodes[-1].output)
        scores = nodes[-1].output
        node = readers.only_reader(scores)
        if node and _is_float_matmul(node) and node.inputs[0] is scores:
            softmaxes = sum(step.op is ScoreOp.SOFTMAX for step in steps)
            return Attention(body_of([*nodes, node]), tuple(steps)) if softmaxes == 1 else None
        found = _score_step(node, scores, readers) if node else _nan_guard(scores, readers)
        if not found or not found[1][-1].output.is_float32:
            return None
        steps.append(found[0])
        nodes += found[1]
    return None


def _is_float_matmul(node: Node) -> bool:
    tensors = *node.operands, *node.outputs
    return isinstance(node.layer, layers.MatMul) and all(
        tensor.is_float32 and len(tensor.info.shape or ()) >= 2 for tensor in tensors
    )


def _score_step(node: Node, scores: Tensor, readers: Readers) -> _Match:
    """Match the operation on the scores that starts at this node."""
    others, result = [tensor for tensor in node.operands if tensor is not scores], node.output
    if scores.info.shape is None:
        return None
    match layer := node.layer:
        case layers.Unary():
            return ScoreStep(ScoreOp.ACTIVATE, result, activation=layer), [node]
        case layers.Binary() if layer == layers.Binary(Op.ADD) and others[0].is_float32:
            return ScoreStep(ScoreOp.ADD, result, others[0]), [node]
        case layers.Select() if (fill := scalar(others[1])) is not None:
            op = ScoreOp.KEEP_IF if node.inputs[1] is scores else ScoreOp.KEEP_UNLESS
            return ScoreStep(op, result, others[0], fill), [node]
        case layers.Softmax() if not layer.log and node.mixed_axes == (scores.rank - 1,):
            return ScoreStep(ScoreOp.SOFTMAX, result, None, layer.beta), [node]
        case layers.Concat() if others == node.inputs[1:] and len(others) == 1:
            return _softmax_with_sink(node, readers)
    return None


def _softmax_with_sink(concat: Node, readers: Readers) -> _Match:
    """Match a softmax over the scores and an attention sink, whose column is then sliced off."""
    softmax, sink = readers.only_reader(concat.output), concat.operands[1]
    found = softmax and _score_step(softmax, concat.output, readers)
    if not softmax or not found or found[0].op is not ScoreOp.SOFTMAX or found[0].operand:
        return None
    cut = readers.only_reader(softmax.output)
    if not cut or not isinstance(cut.layer, layers.Slice) or not sink.is_float32:
        return None
    if not (concat.output.is_float32 and softmax.output.is_float32):
        return None
    if any(bound.value is None for bound in cut.operands[1:]):
        return None
    last = concat.output.rank - 1
    bounds = cut.layer.bounds(concat.output.rank, *cut.inputs[1:])  # type: ignore[arg-type]
    if bounds != [(last, 0, -1, 1)] or concat.mixed_axes != (last,):
        return None
    return found[0]._replace(scores=cut.output, operand=sink), [concat, softmax, cut]


def _nan_guard(scores: Tensor, readers: Readers) -> _Match:
    """Match `where(isnan(scores), fill, scores)`, PyTorch's guard for fully masked rows."""
    match readers.of[scores]:
        case [Node() as test, Node() as select] if readers.are_private([test, select], select):
            guards = test.layer == layers.Unary(Function.IS_NAN) and select.layer == layers.Select()
            guards &= select.inputs[::2] == [test.output, scores]
            if guards and (fill := scalar(select.inputs[1])) is not None:
                return ScoreStep(ScoreOp.REPLACE_NAN, select.output, None, fill), [test, select]
    return None

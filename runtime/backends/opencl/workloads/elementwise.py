"""Elementwise layers, on tensors with any strides.

Quantized values are dequantized as they are loaded and quantized as they are stored, so they share
the float kernels. Integers and booleans have a kernel of their own, which is exact.
"""

from typing import Any

import numpy as np

from ....network import BOOL, UNBOUNDED, Node
from ....network.layers import COMPARISONS, Function, Op
from ...element_types import float_refusal, is_movable
from ..operands import is_known_type
from ..planner import ClPlanner
from ..programs import number
from .base import ClWorkload, plain_refusal

# These are the cases of `apply` in elementwise.cl.
# fmt: off
FUNCTIONS = [
    Function[name]
    for name in (
        "ABS", "CEIL", "CLAMP", "COS", "ELU", "ERF", "EXP", "FLOOR", "GELU", "GELU_TANH",
        "HARD_SIGMOID", "HARD_SWISH", "LEAKY_RELU", "LINEAR", "LOG", "NEG", "RECIPROCAL", "ROUND",
        "RSQRT", "SIGMOID", "SIGN", "SILU", "SIN", "SOFTPLUS", "SQRT", "SQUARE", "TANH",
    )
]
# fmt: on
_OPS = COMPARISONS | {
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.MAX, Op.MIN, Op.POW, Op.PRELU),
    Op.SQUARED_DIFFERENCE,
}
_ON_INTEGERS = COMPARISONS | {Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.AND, Op.OR, Op.XOR}
_NO_KERNEL = "it has no kernel for this function"


class ClQuantizeConversionWorkload(ClWorkload):
    def plan(self, plan: ClPlanner) -> None:
        plan.bind(self.y, plan.real(self.x))


class ClCastWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return plain_refusal((node.operands[0], node.output))

    def plan(self, plan: ClPlanner) -> None:
        dtype, operands = self.y.dtype, [plan.result(self.node), plan.stored(self.x)]
        plan.elementwise("cast", operands, dtype.itemsize, int(dtype == BOOL))


def _moves_bytes(node: Node) -> bool:
    tensors = (*node.operands[1:], node.output)
    return all(is_movable(x) and not x.quantization for x in tensors)


class ClSelectWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if _moves_bytes(node) else float_refusal((*node.operands[1:], node.output))

    def plan(self, plan: ClPlanner) -> None:
        size = self.y.dtype.itemsize if _moves_bytes(self.node) else 0
        plan.elementwise(
            "choose", [plan.result(self.node), *map(plan.real, self.node.operands)], size
        )


def _is_logical_not(node: Node) -> bool:
    layer: Any = node.layer
    return layer.function is Function.NOT and node.output.dtype == BOOL


def _is_on_integers(node: Node) -> bool:
    """Return whether the integer kernel runs the node. A sum of booleans would not be one."""
    layer: Any = node.layer
    tensors = (*node.operands, node.output)
    if layer.op not in _ON_INTEGERS or layer.clamp != UNBOUNDED:
        return False
    kinds = "iu" if layer.op in (Op.ADD, Op.SUB) else "biu"
    return all(is_known_type(x) and x.dtype.kind in kinds for x in tensors)


class ClUnaryWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if _is_logical_not(node):
            return None
        return ClWorkload.refusal(node) if layer.function in FUNCTIONS else _NO_KERNEL

    def plan(self, plan: ClPlanner) -> None:
        layer, operands = self.layer, [plan.result(self.node), plan.real(self.x)]
        if _is_logical_not(self.node):
            operands.append(plan.constant(np.array(False)))
            plan.elementwise("integers", operands, number(Op.EQUAL), 1)
            return
        parameters = number(layer.function), float(layer.alpha), float(layer.beta)
        plan.elementwise("unary", operands, *parameters)


class ClBinaryWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if _is_on_integers(node):
            return None
        if layer.op in COMPARISONS:
            return float_refusal(node.inputs)
        return ClWorkload.refusal(node) if layer.op in _OPS else _NO_KERNEL

    def plan(self, plan: ClPlanner) -> None:
        operands = [plan.result(self.node), *map(plan.real, self.node.operands)]
        if _is_on_integers(self.node):
            plan.elementwise("integers", operands, number(self.layer.op), self.y.dtype.itemsize)
        else:
            plan.elementwise("binary", operands, number(self.layer.op))

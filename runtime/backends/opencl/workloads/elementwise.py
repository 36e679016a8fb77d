"""Layers that treat each element alone."""

from typing import Any

from ....network import Node
from ....network.layers import COMPARISONS, Function, Op
from ...element_types import float_refusal
from ..planner import Planner
from ..programs import number
from .base import Workload

# The cases of elementwise.cl.
FUNCTIONS = [
    Function[name]
    for name in (
        "ABS", "CEIL", "CLAMP", "COS", "ELU", "ERF", "EXP", "FLOOR", "GELU", "GELU_TANH",
        "HARD_SIGMOID", "HARD_SWISH", "LEAKY_RELU", "LINEAR", "LOG", "NEG", "RECIPROCAL", "ROUND",
        "RSQRT", "SIGMOID", "SIGN", "SILU", "SIN", "SOFTPLUS", "SQRT", "SQUARE", "TANH",
    )
]  # fmt: skip
_OPS = COMPARISONS | {
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.MAX, Op.MIN, Op.POW, Op.PRELU),
    Op.SQUARED_DIFFERENCE,
}
_NO_KERNEL = "it has no kernel for this function"


class Recode(Workload):
    def plan(self, plan: Planner) -> None:
        plan.bind(self.y, plan.real(self.x))


class Unary(Workload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        return Workload.refusal(node) if layer.function in FUNCTIONS else _NO_KERNEL

    def plan(self, plan: Planner) -> None:
        layer, operands = self.layer, [plan.result(), plan.real(self.x)]
        parameters = number(layer.function), float(layer.alpha), float(layer.beta)
        plan.elementwise("unary", operands, *parameters)


class Binary(Workload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if layer.op in COMPARISONS:
            return float_refusal(node.inputs)
        return Workload.refusal(node) if layer.op in _OPS else _NO_KERNEL

    def plan(self, plan: Planner) -> None:
        operands = [plan.result(), *map(plan.real, self.node.operands)]
        plan.elementwise("binary", operands, number(self.layer.op))

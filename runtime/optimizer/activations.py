"""Activation fusion recognizes functions such as GELU, SiLU and hard-swish in their expanded forms.

Exporters spell them out as several elementwise operators. As one Unary layer, such a function takes
one pass over memory, and a backend can put it into an epilogue.
"""

from math import pi, sqrt

from ..network.layers import Function, Op, Unary
from ..network.types import kind_of
from .editor import GraphEditor, Replacement, Rule, rounding
from .formula import (
    Applied,
    Match,
    Term,
    Uniform,
    binary,
    close,
    matched_nodes,
    product,
    rewrite,
    unary,
)
from .operands import scalar
from .sensitivity import is_sensitive

x = Term(lambda tensor: kind_of(tensor.dtype) == "f")
slope = Uniform()


def _is_hard_sigmoid(layer: Unary) -> bool:
    standard = close(layer.alpha, 1 / 6) and layer.beta == 0.5
    return layer.function is Function.HARD_SIGMOID and standard


square = unary(Function.SQUARE, x)
cube = x**3 | square * x
ramp = binary(Op.ADD, x, 3, clamp=(0, 6))
erf = unary(Function.ERF, x / sqrt(2))
cubic = (
    (x + (cube * 0.044715 | product(square, x, 0.044715) | x * 0.044715 * x * x)) * sqrt(2 / pi)
) | product(x, (square * 0.044715 | x * 0.044715 * x) + 1, sqrt(2 / pi))

_FUNCTIONS = {
    Unary(Function.SQUARE): x**2 | x * x,
    Unary(Function.SQRT): x**0.5,
    Unary(Function.RSQRT): x**-0.5 | binary(Op.DIV, 1, unary(Function.SQRT, x)),
    Unary(Function.SILU): x * unary(Function.SIGMOID, x),
    Unary(Function.HARD_SIGMOID, 1 / 6, 0.5): ramp / 6,
    Unary(Function.HARD_SWISH): x * Applied(Unary, _is_hard_sigmoid, x) | product(x, ramp, 1 / 6),
    Unary(Function.GELU): product(x, erf + 1, 0.5),
    Unary(Function.GELU_TANH): product(x, unary(Function.TANH, cubic) + 1, 0.5),
}


def _recognize(layer: Unary, formula: Term) -> Rule:
    # These give round numbers for round inputs, and the layers multiply by a rounded sixth.
    is_ramp = layer.function in (Function.HARD_SIGMOID, Function.HARD_SWISH)

    def replace(editor: GraphEditor, match: Match) -> Replacement:
        results = (node.output for node in matched_nodes(match))
        if is_ramp and any(is_sensitive(editor, result) for result in results):
            return None
        return editor.add(layer, match[x])

    return rewrite(formula)(replace)


@rewrite(unary(Function.RECIPROCAL, unary(Function.SQRT, x)), Unary)
def reciprocal_root(editor: GraphEditor, match: Match) -> Replacement:
    return editor.add(Unary(Function.RSQRT), match[x])


@rewrite(binary(Op.PRELU, x, slope))
def uniform_prelu(editor: GraphEditor, match: Match) -> Replacement:
    return editor.add(Unary(Function.LEAKY_RELU, scalar(match[slope]) or 0), match[x])


@rewrite(binary(Op.MAX, x, x * slope))
def leaky_maximum(editor: GraphEditor, match: Match) -> Replacement:
    alpha = scalar(match[slope]) or 0
    return editor.add(Unary(Function.LEAKY_RELU, alpha), match[x]) if 0 < alpha < 1 else None


RULES = rounding(
    *map(_recognize, _FUNCTIONS, _FUNCTIONS.values()), reciprocal_root, uniform_prelu, leaky_maximum
)
GELUS = rounding(
    *(_recognize(Unary(one), _FUNCTIONS[Unary(one)]) for one in (Function.GELU, Function.GELU_TANH))
)

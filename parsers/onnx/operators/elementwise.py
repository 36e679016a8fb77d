"""Converts arithmetic, logic and activations.

Most map to one function of the Unary or Binary layer, and are registered from tables. The rest are
composed of those.
"""

from functools import reduce
from math import inf

import ml_dtypes

from ....runtime.network import BOOL, Builder, Tensor, constant, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Op
from ....runtime.network.types import is_float
from ..registry import MICROSOFT, choice, covered, operator

# These operators have the names of the layers' own functions and operations.
_FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg
    Not Reciprocal Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"""
_OPS = "Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater Less Mul Or Pow Sub Xor"
FUNCTIONS = {name: Function[name.upper()] for name in _FUNCTIONS.split()} | {
    "BitwiseNot": Function.NOT,
    "HardSwish": Function.HARD_SWISH,
    "IsNaN": Function.IS_NAN,
    MICROSOFT + "Gelu": Function.GELU,
}
_PAIRWISE = {name: Op[name.removeprefix("Bitwise").upper()] for name in _OPS.split()}
_PAIRWISE |= {"GreaterOrEqual": Op.GREATER_EQUAL, "LessOrEqual": Op.LESS_EQUAL}
_PAIRWISE["StringConcat"] = Op.ADD
_VARIADIC = {"Max": Op.MAX, "Min": Op.MIN, "Sum": Op.ADD}


def _register_function(name: str, function: Function) -> None:
    @operator(name)
    def convert(net: Builder, x: Tensor) -> Tensor:
        return net.unary(function, x)


def _register_pairwise(name: str, op: Op) -> None:
    @operator(name)
    def convert(net: Builder, a: Tensor, b: Tensor) -> Tensor:
        return net.binary(op, a, b)


def _register_variadic(name: str, op: Op) -> None:
    @operator(name)
    def convert(net: Builder, first: Tensor, *rest: Tensor) -> Tensor:
        return reduce(lambda a, b: net.binary(op, a, b), rest, first)


for _name, _function in FUNCTIONS.items():
    _register_function(_name, _function)
for _name, _op in _PAIRWISE.items():
    _register_pairwise(_name, _op)
for _name, _op in _VARIADIC.items():
    _register_variadic(_name, _op)


@operator("PRelu", since=7)
def prelu(net: Builder, x: Tensor, slope: Tensor) -> Tensor:
    return net.binary(Op.PRELU, x, slope)


@operator("PRelu")
def prelu_1(net: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """Convert PRelu before opset 7, where a vector of slopes has one for each channel."""
    ones = range(1, x.rank - 1) if slope.rank == 1 else ()
    return prelu(net, x, net.unsqueeze(slope, *ones))


@operator("Mean")
def mean(net: Builder, first: Tensor, *rest: Tensor) -> Tensor:
    return net.divide(reduce(lambda a, b: net.plus(a, b), rest, first), 1 + len(rest))


@operator("Mod")
def mod(net: Builder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return net.binary(Op.TRUNCATE_MOD if fmod else Op.FLOOR_MOD, a, b)


@operator("BitShift")
def bit_shift(net: Builder, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    return net.binary(choice({"LEFT": Op.SHIFT_LEFT, "RIGHT": Op.SHIFT_RIGHT}, direction), a, b)


@operator("Where")
def select(net: Builder, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return net.where(condition, then, otherwise)


@operator("IsInf")
def is_inf(
    net: Builder, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1
) -> Tensor:
    if not (detect_negative or detect_positive):
        return net.expand(constant(False), net.shape_of(x))
    infinite = net.unary(Function.IS_INF, x)
    if detect_negative and detect_positive:
        return infinite
    signed = net.binary(Op.GREATER if detect_positive else Op.LESS, x, 0)
    return net.binary(Op.AND, infinite, signed)


# A model that was saved from a session on a GPU has these copies between the devices.
@operator("Identity", "MemcpyFromHost", "MemcpyToHost")
def identity(net: Builder, x: Tensor) -> Tensor:
    return x


@operator("Dropout", since=12, ignores=("seed",))
def dropout(
    net: Builder,
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    outputs: int,
) -> list[Tensor]:
    if training is not None and training.numbers.any():
        covered(ratio is not None and not ratio.numbers.any(), "training")
    return [x, net.expand(constant(True), net.shape_of(x))] if outputs > 1 else [x]


@operator("Dropout", since=10, ignores=("ratio",))
def dropout_10(net: Builder, x: Tensor, *, outputs: int) -> list[Tensor]:
    return dropout(net, x, outputs=outputs)


@operator("Dropout", ignores=("ratio",))
def dropout_1(net: Builder, x: Tensor, *, outputs: int) -> list[Tensor]:
    return [x, net.expand(like(x, 1), net.shape_of(x))] if outputs > 1 else [x]


@operator("Relu")
def relu(net: Builder, x: Tensor) -> Tensor:
    return net.unary(Function.CLAMP, x, 0.0, inf)


def _finite_range(x: Tensor) -> tuple[float, float]:
    """Return the values that Clip's missing bounds stand for."""
    largest = float(ml_dtypes.finfo(x.dtype).max) if is_float(x.dtype) else inf
    return -largest, largest


@operator("Clip")
def clip_1(
    net: Builder, x: Tensor, *, min: float | None = None, max: float | None = None
) -> Tensor:
    least, greatest = _finite_range(x)
    least, greatest = least if min is None else min, greatest if max is None else max
    return net.unary(Function.CLAMP, x, least, greatest)


@operator("Clip", since=11)
def clip(net: Builder, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    require(x.dtype != BOOL, "booleans cannot be clipped")
    least, greatest = _finite_range(x)
    if all(bound is None or bound.value is not None for bound in (low, high)):
        least, greatest = low.number if low else least, high.number if high else greatest
        if is_float(x.dtype):
            least, greatest = float(least), float(greatest)
        return net.unary(Function.CLAMP, x, least, greatest)
    for op, bound, missing in ((Op.MAX, low, least), (Op.MIN, high, greatest)):
        if bound or is_float(x.dtype):
            x = net.binary(op, x, net.scalar(bound) if bound else missing)
    return x


@operator("LeakyRelu")
def leaky_relu(net: Builder, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return net.unary(Function.LEAKY_RELU, x, alpha)


@operator("Elu")
def elu(net: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return net.unary(Function.ELU, x, alpha)


@operator("Selu")
def selu(
    net: Builder, x: Tensor, *, alpha: float = 1.6732631922, gamma: float = 1.0507010221
) -> Tensor:
    return net.times(elu(net, x, alpha=alpha), gamma)


@operator("HardSigmoid")
def hard_sigmoid(net: Builder, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return net.unary(Function.HARD_SIGMOID, x, alpha, beta)


@operator("ThresholdedRelu")
def thresholded_relu(net: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return net.where(net.binary(Op.GREATER, x, alpha), x, 0)


@operator("Softsign")
def softsign(net: Builder, x: Tensor) -> Tensor:
    return net.divide(x, net.plus(net.unary(Function.ABS, x), 1))


@operator("Gelu")
def gelu(net: Builder, x: Tensor, *, approximate: str = "none") -> Tensor:
    return net.unary(choice({"none": Function.GELU, "tanh": Function.GELU_TANH}, approximate), x)


@operator(MICROSOFT + "BiasGelu")
def bias_gelu(net: Builder, x: Tensor, bias: Tensor) -> Tensor:
    return net.unary(Function.GELU, net.plus(x, bias))


@operator(MICROSOFT + "FastGelu")
def fast_gelu(net: Builder, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return net.unary(Function.GELU_TANH, net.plus(x, bias))


@operator("Swish")
def swish(net: Builder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha == 1:
        return net.unary(Function.SILU, x)
    return net.times(x, net.unary(Function.SIGMOID, net.times(x, alpha)))


@operator(MICROSOFT + "QuickGelu")
def quick_gelu(net: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(net, x, alpha=alpha)


# Other operators name these activations in an attribute. Each has its default parameters.
_NAMED_ACTIVATIONS: dict[str, tuple[Function, tuple[float, ...]]] = {
    "affine": (Function.LINEAR, (1.0, 0.0)),
    "clip": (Function.CLAMP, (-inf, inf)),
    "elu": (Function.ELU, (1.0,)),
    "hardsigmoid": (Function.HARD_SIGMOID, (0.2, 0.5)),
    "hardswish": (Function.HARD_SWISH, ()),
    "leakyrelu": (Function.LEAKY_RELU, (0.01,)),
    "sigmoid": (Function.SIGMOID, ()),
    "softplus": (Function.SOFTPLUS, ()),
    "tanh": (Function.TANH, ()),
}


def named_activation(name: str, alphas: list[float], betas: list[float]) -> layers.Unary:
    """Return an activation's layer, and take its parameters off the front of the two lists."""
    if name.lower() == "relu":
        return layers.Unary(Function.CLAMP, 0.0, inf)
    covered(name.lower() in _NAMED_ACTIVATIONS, f"the activation {name} here")
    function, defaults = _NAMED_ACTIVATIONS[name.lower()]
    pairs = zip((alphas, betas), defaults, strict=False)
    return layers.Unary(function, *(given.pop(0) if given else usual for given, usual in pairs))


def activated(net: Builder, x: Tensor, name: str, given: dict[str, float]) -> Tensor:
    """Apply an activation by name, with any of alpha, beta and gamma. Some take several layers."""
    alpha, beta = given.get("alpha", 1.0), given.get("beta", 1.0)
    match name:
        case "Softsign":
            return softsign(net, x)
        case "ThresholdedRelu":
            return thresholded_relu(net, x, alpha=alpha)
        case "Selu":
            return selu(net, x, **{key: given[key] for key in given.keys() - {"beta"}})
        case "ScaledTanh" | "ParametricSoftplus":
            function = Function.TANH if name == "ScaledTanh" else Function.SOFTPLUS
            return net.times(net.unary(function, net.times(x, beta)), alpha)
    alphas, betas = ([given[key]] if key in given else [] for key in ("alpha", "beta"))
    return net.add(named_activation(name, alphas, betas), x)

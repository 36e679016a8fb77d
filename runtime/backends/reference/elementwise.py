"""These workloads compute elementwise layers, from tables of NumPy functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...network import Array, layers, require
from ...network.layers import Function, Op
from .registry import clamped, workload

# Chebyshev nodes make a fit whose error is below 1e-14 over all of erf's curved part.
_ERF_REACH = 6.0
_ERF_DEGREE = 48


def erf(x: Array) -> Array:
    """Evaluate a Chebyshev fit of erf. NumPy has none, and math.erf takes one number at a time."""
    from math import erf as exact

    def ratio(t: Array) -> Array:
        return np.array([exact(v) / v for v in t])

    fit = np.polynomial.Chebyshev.interpolate(ratio, _ERF_DEGREE, (0, _ERF_REACH))
    inside = np.clip(x.astype(np.float64), -_ERF_REACH, _ERF_REACH)
    return np.asarray(np.clip(inside * fit(np.abs(inside)), -1, 1))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_PLAIN: dict[Function, Callable[[Array], Any]] = {
    Function.ABS: np.abs,
    Function.ACOS: np.arccos,
    Function.ACOSH: np.arccosh,
    Function.ASIN: np.arcsin,
    Function.ASINH: np.arcsinh,
    Function.ATAN: np.arctan,
    Function.ATANH: np.arctanh,
    Function.CEIL: np.ceil,
    Function.COS: np.cos,
    Function.COSH: np.cosh,
    Function.ERF: erf,
    Function.EXP: np.exp,
    Function.EXPM1: np.expm1,
    Function.FLOOR: np.floor,
    Function.GELU: lambda x: x * 0.5 * (1 + erf(x * 0.5**0.5)),
    Function.GELU_TANH: lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)),
    Function.HARD_SWISH: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    Function.IMAG: np.imag,
    Function.IS_INF: np.isinf,
    Function.IS_NAN: np.isnan,
    Function.LOG: np.log,
    Function.LOG1P: np.log1p,
    Function.NEG: np.negative,
    Function.NOT: np.invert,
    Function.REAL: np.real,
    Function.RECIPROCAL: lambda x: 1 / x,
    Function.ROUND: np.rint,
    Function.RSQRT: lambda x: 1 / np.sqrt(x),
    Function.SIGMOID: sigmoid,
    Function.SIGN: np.sign,
    Function.SILU: lambda x: x * sigmoid(x),
    Function.SIN: np.sin,
    Function.SINH: np.sinh,
    Function.SOFTPLUS: lambda x: np.logaddexp(x, 0),
    Function.SQRT: np.sqrt,
    Function.SQUARE: np.square,
    Function.TAN: np.tan,
    Function.TANH: np.tanh,
}
_PARAMETRIC: dict[Function, Callable[[Array, float, float], Any]] = {
    Function.CLAMP: clamped,
    Function.ELU: lambda x, alpha, _: np.where(x > 0, x, alpha * np.expm1(x)),
    Function.HARD_SIGMOID: lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    Function.LEAKY_RELU: lambda x, alpha, _: np.where(x > 0, x, alpha * x),
    Function.LINEAR: lambda x, alpha, beta: alpha * x + beta,
}


@workload(layers.Unary)
def unary(layer: layers.Unary, x: Array) -> Array:
    if layer.function in _PLAIN:
        return np.asarray(_PLAIN[layer.function](x))
    return np.asarray(_PARAMETRIC[layer.function](x, layer.alpha, layer.beta))


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" and b.dtype.kind in "iu":  # A float may not hold the exponent's parity.
        size = np.abs(a.astype(float)) ** b
        return np.where(b % 2 == 1, np.copysign(size, a), size)
    if a.dtype.kind not in "iu":
        return a ** b.astype(a.dtype)
    whole = b.dtype.kind in "iu" and ((b >= 0) & (b.astype(a.dtype) >= 0)).all()
    return a ** b.astype(a.dtype) if whole else a.astype(float) ** b


_DIVISIONS = (Op.DIV, Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNCATE_MOD)
_BINARY: dict[Op, Callable[[Array, Array], Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.FLOOR_DIV: lambda a, b: a // b if a.dtype.kind in "iu" else np.floor(a.astype(float) / b),
    Op.FLOOR_MOD: np.mod,
    Op.TRUNCATE_MOD: np.fmod,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.POW: _power,
    Op.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
    Op.PRELU: lambda a, b: np.where(a > 0, a, a * b),
    Op.ATAN2: np.arctan2,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: np.right_shift,
    Op.EQUAL: np.equal,
    Op.NOT_EQUAL: np.not_equal,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.GREATER: np.greater,
    Op.GREATER_EQUAL: np.greater_equal,
}


@workload(layers.Binary)
def binary(layer: layers.Binary, a: Array, b: Array) -> Array:
    if layer.op in _DIVISIONS and b.dtype.kind in "iu":
        require(b.all() or not a.size, "an integer is divided by zero")
    return np.asarray(_BINARY[layer.op](a, b))


@workload(layers.Select)
def select(layer: layers.Select, condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)

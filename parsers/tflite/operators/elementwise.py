"""Converts arithmetic, logic, activations and casts.

Most map to one function of the Unary or Binary layer, and are registered from tables. The rest are
composed of those.
"""

from functools import reduce

import numpy as np

from ....runtime.network import (
    FLOAT32,
    INT32,
    INT64,
    DType,
    Tensor,
    constant,
    ints,
    layers,
    require,
)
from ....runtime.network.layers import Binary, Function, Op, Unary
from ....runtime.network.layers.conversion import Bitcast
from ....runtime.network.layers.deferred import Expect
from ....runtime.network.types import is_float
from ..operation import Operation
from .activation import BOUNDS, RELU, RELU6, RELU_N1_TO_1, activation_layer, fused
from .registry import builtin, custom, flex, present

# These have the names of the layers' own functions and operations.
_FUNCTIONS = (
    "ABS CEIL COS EXP FLOOR HARD_SWISH IMAG LOG NEG REAL ROUND RSQRT SIGN SIN SQRT SQUARE TANH"
)
_OPS = (
    "ADD ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MUL NOT_EQUAL "
    "POW PRELU SQUARED_DIFFERENCE SUB"
)
_UNARY = {name: Unary(Function[name]) for name in _FUNCTIONS.split()} | {
    "COMPLEX_ABS": Unary(Function.ABS),
    "ELU": Unary(Function.ELU, 1.0),
    "LOGICAL_NOT": Unary(Function.NOT),
    "LOGISTIC": Unary(Function.SIGMOID),
    "RELU": Unary(Function.CLAMP, *BOUNDS[RELU]),
    "RELU6": Unary(Function.CLAMP, *BOUNDS[RELU6]),
    "RELU_0_TO_1": Unary(Function.CLAMP, 0.0, 1.0),
    "RELU_N1_TO_1": Unary(Function.CLAMP, *BOUNDS[RELU_N1_TO_1]),
}
_BINARY = {name: Op[name] for name in _OPS.split()} | {
    "BITWISE_XOR": Op.XOR,
    "LOGICAL_AND": Op.AND,
    "LOGICAL_OR": Op.OR,
    "MAXIMUM": Op.MAX,
    "MINIMUM": Op.MIN,
    "STABLEHLO_ADD": Op.ADD,
    "STABLEHLO_AND": Op.AND,
    "STABLEHLO_MAXIMUM": Op.MAX,
    "STABLEHLO_MINIMUM": Op.MIN,
    "STABLEHLO_MULTIPLY": Op.MUL,
    "STABLEHLO_SHIFT_LEFT": Op.SHIFT_LEFT,
}
# With a smaller tolerance, LiteRT's NumericVerify only gives the error.
_LEAST_VERIFIED_TOLERANCE = 0.1


@builtin(*_UNARY)
def unary(op: Operation, x: Tensor) -> Tensor:
    return op.emit(_UNARY[op.entry.name], x)


@flex("Erf")
def erf(op: Operation, x: Tensor) -> Tensor:
    return op.emit(Unary(Function.ERF), x)


@builtin("LEAKY_RELU")
def leaky_relu(op: Operation, x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return op.emit(Unary(Function.LEAKY_RELU, alpha), x)


@builtin("GELU")
def gelu(op: Operation, x: Tensor, *, approximate: bool = False) -> Tensor:
    return op.emit(Unary(Function.GELU_TANH if approximate else Function.GELU), x)


@builtin(*_BINARY)
def binary(op: Operation, a: Tensor, b: Tensor, *, fused_activation_function: int = 0) -> Tensor:
    layer = Binary(_BINARY[op.entry.name])
    if a.dtype in (INT32, INT64):  # TFLite ignores any scale on these.
        result = op.add(layer, op.stored(a), op.stored(b))
        activation = fused_activation_function
        return op.add(activation_layer(activation), result) if activation else result
    return fused(op, layer, fused_activation_function, a, b)


@builtin("RIGHT_SHIFT")
def right_shift(op: Operation, x: Tensor, bits: Tensor) -> Tensor:
    in_range = op.add(Unary(Function.CLAMP, 0, 8 * x.dtype.itemsize - 1), op.stored(bits))
    return op.binary(Op.SHIFT_RIGHT, op.stored(x), in_range)


@builtin("ADD_N")
def add_n(op: Operation, first: Tensor, *rest: Tensor | None) -> Tensor:
    return reduce(lambda total, x: op.binary(Op.ADD, total, x), present(rest), first)


@builtin("SELECT", "SELECT_V2")
def select(op: Operation, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    if op.entry.name == "SELECT" and condition.rank == 1:  # It picks whole rows.
        rows = op.unsqueeze(condition, *range(1, then.rank))
        condition = rows if then.rank else op.net.scalar(condition)
    return op.emit(layers.Select(), condition, then, otherwise)


@builtin("CAST")
def cast(op: Operation, x: Tensor) -> Tensor:
    if x.dtype.kind == "c" and op.output.dtype.kind != "c":
        x = op.add(Unary(Function.REAL), x)
    to = op.output.dtype
    return _saturated(op, x, to) if is_float(x.dtype) and to.kind in "iu" else op.cast(x, to)


def _saturated(op: Operation, x: Tensor, to: DType) -> Tensor:
    """Cast floats to integers, and saturate those that are out of range, as LiteRT does."""
    x, bounds = op.net.widened(x), np.iinfo(to)
    high = float(x.dtype.type(bounds.max))
    if high == bounds.max:
        return op.cast(op.add(Unary(Function.CLAMP, float(bounds.min), high), x), to)
    # The float nearest to the largest integer lies above it.
    below = float(np.nextafter(x.dtype.type(high), x.dtype.type(0)))
    inside = op.cast(op.add(Unary(Function.CLAMP, float(bounds.min), below), x), to)
    return op.net.where(op.binary(Op.GREATER_EQUAL, x, high), constant(bounds.max, to), inside)


@builtin("BITCAST")
def bitcast(op: Operation, x: Tensor) -> Tensor:
    return op.add(Bitcast(op.output.dtype), op.stored(x))


@builtin("QUANTIZE")
def quantize(op: Operation, x: Tensor) -> Tensor:
    require(op.output.quantization, "its output has no scale")
    return op.emit(layers.Quantize(), x)


@builtin("DEQUANTIZE")
def dequantize(op: Operation, x: Tensor) -> Tensor:
    return op.add(layers.Dequantize(), x) if x.quantization else op.cast(x, op.output.dtype)


@custom("NumericVerify")
def numeric_verify(
    op: Operation,
    x: Tensor,
    expected: Tensor,
    *,
    tolerance: float = 0.0,
    log_if_failed: bool = False,
) -> Tensor:
    """Return a quantized tensor's error. If asked to, stop a run in which it is too many steps."""
    require(isinstance(tolerance, int | float), "its tolerance is no number")
    error = op.binary(Op.SUB, op.cast(op.real(x), FLOAT32), expected)
    if log_if_failed and tolerance >= _LEAST_VERIFIED_TOLERANCE:
        allowed = tolerance * float(x.quantization.scale.max() if x.quantization else 0)
        is_off = op.binary(Op.GREATER, op.add(Unary(Function.ABS), error), allowed)
        any_off = op.add(layers.Reduce(layers.Reduction.MAX), op.reshape(is_off, [-1]), ints([0]))
        cause = f"a quantized value is more than {tolerance:g} steps from the float one"
        op.net.add_many(Expect(False, cause), any_off)
    return error


@builtin("DENSIFY")
def densify(op: Operation, x: Tensor) -> Tensor:
    return x  # A sparse constant is expanded as it is read.


@builtin("FAKE_QUANT")
def fake_quant(
    op: Operation, x: Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Tensor:
    require(min < max and 1 < num_bits <= 32, "its range or its number of bits is out of bounds")
    lowest, highest = int(narrow_range), 2**num_bits - 1
    scale = float(np.float32(max - min) / np.float32(highest - lowest))
    require(0 < scale < np.inf, "its range is too narrow or too wide")
    require(x.real_dtype.kind == "f", f"it does not take {x.dtype}")
    # The range is nudged until zero is one of its quantized values.
    zero_point = float(np.clip(np.floor(np.float32(lowest - min / scale) + 0.5), lowest, highest))
    low, high = (lowest - zero_point) * scale, (highest - zero_point) * scale
    above = op.binary(Op.SUB, op.add(Unary(Function.CLAMP, low, high), x), low)
    steps = op.add(Unary(Function.FLOOR), op.add(Unary(Function.LINEAR, 1 / scale, 0.5), above))
    return op.add(Unary(Function.LINEAR, scale, low), steps)


@builtin("BUCKETIZE")
def bucketize(op: Operation, x: Tensor, *, boundaries: tuple[float, ...] = ()) -> Tensor:
    wide = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    column = op.unsqueeze(op.cast(x, wide), -1)
    passed = op.cast(op.binary(Op.GREATER_EQUAL, column, constant(boundaries, wide)), INT32)
    return op.add(layers.Reduce(layers.Reduction.SUM), passed, constant([-1], np.int64))

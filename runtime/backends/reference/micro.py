"""These specializations compute quantized layers bit for bit as TFLite Micro does.

It uses fixed-point multipliers where the default rounding uses a float32 one. Its kernels differ in
whether they combine scales in float32 or in float64, and so do these.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ...network import Array, Bounds, Node, integer_range, layers
from ...network.layers import Function, Op, Pooling, Reduction
from ...options import Options, Rounding
from . import fixed_point, micro_tables
from .convolution import taps, window_sizes
from .fixed_point import (
    QuantizedMultiplier,
    bit_length,
    divide,
    multiply,
    round_away,
    saturate,
    shift_right,
)
from .integer import ACCUMULATING, IntegerProduct
from .registry import specialization

# A kernel returns stored integers less the output's zero point.
Kernel: TypeAlias = Callable[..., Array]

_SIGMOID_INTEGER_BITS = 4
_SOFTMAX_INTEGER_BITS = 5
_SOFTMAX_SUM_BITS = 12


class _Scales:
    """These are the scales and zero points of a node's first `count` inputs and of its output."""

    def __init__(self, node: Node, count: int) -> None:
        found = [tensor.quantization for tensor in (*node.operands[:count], node.output)]
        usable = [one for one in found if one and one.per_tensor and one.scale > 0]
        self.complete = len(usable) == len(found)
        self.float32: list[Any] = [np.float32(one.scale) for one in usable]
        self.float64 = [float(one.scale) for one in usable]
        self.zero_points = [int(one.zero_point) for one in usable]
        self.bits = 8 * node.operands[0].dtype.itemsize
        self.output_bits = 8 * node.output.dtype.itemsize


@specialization(
    *ACCUMULATING,
    *(layers.Binary, layers.Pool, layers.Quantize, layers.Reduce, layers.Softmax, layers.Unary),
)
def fixed_point_arithmetic(node: Node, options: Options) -> Callable[..., Array] | None:
    if options.rounding is not Rounding.TFLITE_MICRO:
        return None
    layer, output = node.layer, node.output.quantization
    if output is None or not output.per_tensor or node.output.dtype.kind not in "iu":
        return None
    kernel = _product(node) if isinstance(layer, ACCUMULATING) else _centered(node)
    if kernel is None:
        return None
    bounds: Bounds = layer.clamp
    if isinstance(layer, layers.Unary) and layer.function is Function.CLAMP:
        bounds = layer.alpha, layer.beta
    stored = round_away(np.array(bounds, np.float32) / output.scale) + output.zero_point
    low, high = stored.clip(*integer_range(node.output.dtype)).astype(np.int64)

    def run(*arrays: Array) -> Array:
        return np.asarray(
            np.clip(kernel(*arrays) + output.zero_point, low, high), node.output.dtype
        )

    return run


def _product(node: Node) -> Kernel | None:
    product, layer, bias = IntegerProduct.of(node), node.layer, node.input(2)
    if product is None:
        return None
    x = node.operands[0]
    is_matrix = isinstance(layer, layers.FullyConnected | layers.MatMul)
    in_float32 = product.weights.per_tensor and (is_matrix or x.dtype == np.uint8)
    unit = product.x.scale.astype(np.float32 if in_float32 else np.float64) * product.weights.scale
    multiplier = QuantizedMultiplier.of(np.float64(unit) / float(product.output.quantization.scale))
    # With 16-bit activations the accumulators have 64 bits, unless the bias has 32.
    is_narrow = x.dtype.itemsize == 1 or (bias is not None and bias.dtype == np.int32)
    rescale = multiplier.apply if is_narrow else multiplier.apply_wide
    return lambda *arrays: rescale(product.sums(*arrays))


def _centered(node: Node) -> Kernel | None:
    """Return the kernel of a layer that is no product, which first subtracts the zero points."""
    layer, output = node.layer, node.output.quantization
    if isinstance(layer, layers.Quantize) and output and node.operands[0].dtype.kind == "f":
        return lambda x: round_away(np.nan_to_num(x / output.scale))
    count = 2 if isinstance(layer, layers.Binary) else 1
    scales = _Scales(node, count)
    kernel = _CHOOSERS[type(layer)](layer, scales) if scales.complete else None
    if kernel is None:
        return None

    def run(*arrays: Array) -> Array:
        pairs = zip(arrays[:count], scales.zero_points, strict=False)
        return kernel(*(stored.astype(np.int64) - zero for stored, zero in pairs), *arrays[count:])

    return run


def _requantize(layer: layers.Quantize, scales: _Scales) -> Kernel:
    return QuantizedMultiplier.of(scales.float64[0] / scales.float64[1]).apply


def _binary(layer: layers.Binary, scales: _Scales) -> Kernel | None:
    first, second, output = scales.float64
    if layer.op in (Op.MUL, Op.PRELU):
        both, alone = (
            QuantizedMultiplier.of(first * second / output),
            QuantizedMultiplier.of(first / output),
        )
        if layer.op is Op.MUL:
            return lambda a, b: both.apply(a * b)
        return lambda a, b: np.where(a >= 0, alone.apply(a), both.apply(a * b))
    # The rest bring both inputs to one finer scale first.
    common = 2 * max(first, second)
    left, right = QuantizedMultiplier.of(first / common), QuantizedMultiplier.of(second / common)
    if layer.op in (Op.ADD, Op.SUB):
        headroom, sign = 20 if scales.bits == 8 else 15, 1 if layer.op is Op.ADD else -1
        back = QuantizedMultiplier.of(common / 2**headroom / output)
        return lambda a, b: back.apply(
            left.apply(a << headroom) + sign * right.apply(b << headroom)
        )
    if layer.op is Op.SQUARED_DIFFERENCE:
        headroom = 7 if scales.bits == 8 else 0
        back = QuantizedMultiplier.of(common**2 / 4**headroom / output)
        return lambda a, b: back.apply(
            np.square(left.apply(a << headroom) - right.apply(b << headroom))
        )
    return None


def _unary(layer: layers.Unary, scales: _Scales) -> Kernel | None:
    source, output = scales.float32
    same = QuantizedMultiplier.of(source / output)
    match layer.function:
        case Function.CLAMP:
            return same.apply
        case Function.LEAKY_RELU:
            leak = QuantizedMultiplier.of(source * np.float32(layer.alpha) / output)
            return lambda x: np.where(x >= 0, same.apply(x), leak.apply(x))
        case Function.HARD_SWISH if scales.bits == 8 and source < 128 * output:
            return _hard_swish(source, output)
        case Function.SIGMOID if scales.bits == 8 and output == 2**-8:
            return _squash(fixed_point.sigmoid, source, 8)
        case Function.TANH if scales.bits == 8 and output == 2**-7:
            return _squash(fixed_point.tanh, source, 7)
        case Function.SIGMOID if scales.bits == 16 and output == 2**-15:
            return lambda x: micro_tables.sigmoid(x, float(source))
        case Function.TANH if scales.bits == 16 and output == 2**-15:
            return lambda x: micro_tables.tanh(x, float(source))
    return None


def _radius(multiplier: QuantizedMultiplier, integer_bits: int) -> int:
    """Return the largest input that, once multiplied, fits a number with so many integer bits."""
    return int((2**integer_bits - 1) * 2.0 ** (31 - integer_bits - multiplier.shift))


def _squash(function: Callable[[Array, int], Array], scale: float, output_bits: int) -> Kernel:
    """Return the kernel of an 8-bit sigmoid or tanh, which saturates beyond the input radius."""
    integer_bits = _SIGMOID_INTEGER_BITS
    widen = QuantizedMultiplier.of(float(scale) * 2 ** (31 - integer_bits))

    def kernel(x: Array) -> Array:
        inside = shift_right(function(widen.apply(x), integer_bits), 31 - output_bits)
        return np.where(np.abs(x) < _radius(widen, integer_bits), inside, np.sign(x) << output_bits)

    return kernel


def _hard_swish(source: np.float32, output: np.float32) -> Kernel:
    fine = source / np.float32(128)
    to_output, to_gate = (
        QuantizedMultiplier.of(fine / output),
        QuantizedMultiplier.of(fine / np.float32(3 / 32768)),
    )
    shift = int(to_gate.shift)
    early, late = max(shift - 1, 0), int(shift > 0)

    def kernel(x: Array) -> Array:
        gate = multiply(saturate(x << 7 << early, 16), to_gate.short_fraction, 16)
        gate = shift_right(saturate(gate << late, 16), max(-shift, 0))
        scaled = multiply(x << 7, to_output.short_fraction, 16)
        return shift_right(divide((gate + 2**15 >> 1) * scaled, 2**15), -to_output.shift)

    return kernel


def _softmax(layer: layers.Softmax, scales: _Scales) -> Kernel | None:
    source, output = scales.float64
    if not layer.log and scales.bits == 16 and abs(output * 2**15 - 1) < 1e-3:
        return lambda x: micro_tables.softmax(x, layer.beta * source, layer.axis)
    if layer.log or scales.bits != 8 or abs(output * 2**scales.output_bits - 1) > 1e-3:
        return None
    integer_bits = _SOFTMAX_INTEGER_BITS
    widen = QuantizedMultiplier.of(min(layer.beta * source * 2 ** (31 - integer_bits), 2**31 - 1))

    def kernel(x: Array) -> Array:
        below = x - x.max(layer.axis, keepdims=True, initial=-(2**31))
        powers = fixed_point.exp_of_negative(widen.apply(below), integer_bits) * (
            -below <= _radius(widen, integer_bits)
        )
        total = shift_right(powers, _SOFTMAX_SUM_BITS).sum(layer.axis, keepdims=True)
        length = bit_length(total)
        reciprocal = fixed_point.one_over_one_plus((total << 32 - length) - 2**31)
        shift_by = length + _SOFTMAX_SUM_BITS - 1 - scales.output_bits
        return shift_right(multiply(reciprocal, powers), shift_by)

    return kernel


def _pool(layer: layers.Pool, scales: _Scales) -> Kernel | None:
    zero, output_zero = scales.zero_points
    if layer.pooling is not Pooling.AVERAGE or len({*scales.float64}) > 1 or zero != output_zero:
        return None

    def kernel(x: Array) -> Array:
        """Round the mean of the stored integers themselves, so the zero point decides the ties."""
        count = np.maximum(window_sizes(layer, x.shape[1:-1]), 1).astype(np.int64)
        total = reduce(np.add, taps(x, layer.kernel, layer.window)) + zero * count
        return divide(total + np.sign(total) * (count // 2), count) - zero

    return kernel


def _reduce(layer: layers.Reduce, scales: _Scales) -> Kernel | None:
    if layer.reduction not in (Reduction.MEAN, Reduction.SUM):
        return None
    fraction, shift = QuantizedMultiplier.of(scales.float64[0] / scales.float64[1])

    def kernel(x: Array, axes: Array | None = None) -> Array:
        axis = None if axes is None else tuple({axis % x.ndim for axis in axes.ravel().tolist()})
        total = x.sum(axis, keepdims=layer.keep_dims)
        count = max(x.size // max(total.size, 1), 1) if layer.reduction is Reduction.MEAN else 1
        extra = min(count.bit_length() - 1, 32, 31 + int(shift))
        return QuantizedMultiplier((fraction << extra) // count, shift - extra).apply(total)

    return kernel


_CHOOSERS: dict[type, Callable[[Any, _Scales], Kernel | None]] = {
    layers.Binary: _binary,
    layers.Pool: _pool,
    layers.Quantize: _requantize,
    layers.Reduce: _reduce,
    layers.Softmax: _softmax,
    layers.Unary: _unary,
}

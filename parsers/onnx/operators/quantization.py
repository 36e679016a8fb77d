"""Converts the standard's quantized operators.

ONNX keeps scales and zero points on operators, and the graph keeps them on tensors. So a
Reinterpret layer attaches them to plain integers or takes them off, and the optimizer can join the
parts. Scales that only a run knows are spelled out as arithmetic.
"""

from typing import Any

import numpy as np

from ....runtime.network import (
    Builder,
    DType,
    Encoding,
    Quantization,
    Shape,
    Tensor,
    constant,
    integer_range,
    layers,
)
from ....runtime.network.allocation import check_array
from ....runtime.network.errors import require
from ....runtime.network.layers import Function
from ....runtime.network.layers.conversion import DynamicQuantize
from ....runtime.network.shapes import axis_of, differ
from ....runtime.network.types import FLOAT32, INT32, is_float, kind_of
from ..registry import MICROSOFT, covered, operator
from ..tensors import to_dtype
from .convolution import conv, convolve, window

UINT8: DType = np.dtype(np.uint8)


def encoding_of(
    dtype: DType, scale: Tensor, zero: Tensor | None, axis: int | None = None, block: int = 0
) -> Encoding:
    """Return the encoding of these constants. A zero point's dtype takes the place of `dtype`."""
    scales = scale.numbers
    zeros = 0 if zero is None else zero.numbers
    if not block:
        scales, zeros = np.ravel(scales), np.ravel(zeros)
    paired = 1 in (scales.size, np.size(zeros)) or scales.shape == np.shape(zeros)
    require(paired and scales.size and np.size(zeros), "its scales and zero points do not match")
    dtype = dtype if zero is None else zero.dtype
    covered(not is_float(dtype), "quantizing to a float type here")
    require(kind_of(dtype) == "i", "quantized values must be integers")
    quantization = Quantization.of(scales, zeros, axis, block)
    require(axis is not None or quantization.scale.ndim == 0, "it takes only a single scale")
    return Encoding(dtype, quantization)


def _encoding_for(
    x: Tensor, dtype: DType, scale: Tensor, zero: Tensor | None, axis: int, block: int
) -> Encoding:
    if scale.numbers.size == 1:
        return encoding_of(dtype, scale, zero)
    require(block >= 0, "the block size is negative")
    axis = axis_of(axis, x.rank)
    expected: Shape = (x.shape[axis],)
    if block:
        expected = (*x.shape[:axis], (x.shape[axis] + (block - 1)) // block, *x.shape[axis + 1 :])
    encoding = encoding_of(dtype, scale, zero, axis, block)
    found = encoding.quantization.scale.shape
    require(
        len(found) == len(expected) and not any(map(differ, found, expected)),
        f"the scales should be {list(expected)}, not {list(found)}",
    )
    return encoding


def quantized(
    net: Builder, values: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 0, block: int = 0
) -> Tensor:
    """Return stored integers as a quantized tensor."""
    require(zero is None or zero.dtype == values.dtype, "a zero point has the wrong type")
    encoding = _encoding_for(values, values.dtype, scale, zero, axis, block)
    result = net.add(layers.Reinterpret(), values, encoding=encoding)
    if result.value is not None:
        result.name = values.name
    return result


def stored(net: Builder, x: Tensor) -> Tensor:
    """Return the stored integers of a quantized tensor."""
    return net.add(layers.Reinterpret(), x)


def _check_quantized_dtype(dtype: DType) -> None:
    require(kind_of(dtype) in "if", f"quantized values cannot be {dtype}")


def _is_fixed(real: DType, dtype: DType, scale: Tensor, zero: Tensor | None) -> bool:
    """Return whether a Quantization can express this conversion."""
    constants = scale.value is not None and (zero is None or zero.value is not None)
    return constants and real == FLOAT32 and not is_float(dtype)


def _spread(net: Builder, values: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """Return scales or zero points in a shape that broadcasts against x."""
    if all(size == 1 for size in values.shape) or (x.rank <= 1 and axis == 1):
        return net.scalar(values)
    if block:
        check_array((x.static_size(axis),), int, "the index of each element's block")
        return net.take(values, constant(np.arange(x.static_size(axis)) // block), axis)
    return net.unsqueeze(values, *range(1, x.rank - axis_of(axis, x.rank)))


@operator("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantize_linear(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else to_dtype(output_dtype) if output_dtype else UINT8
    _check_quantized_dtype(dtype)
    real = to_dtype(precision) if precision else scale.dtype
    real = real if is_float(real) and real.itemsize > 1 else FLOAT32
    x = net.cast(x, real)
    if _is_fixed(real, dtype, scale, zero):
        encoding = _encoding_for(x, dtype, scale, zero, axis, block_size)
        return stored(net, net.add(layers.Quantize(), x, encoding=encoding))
    steps = net.divide(x, _spread(net, net.cast(scale, real), x, axis, block_size))
    steps = net.cast(steps, FLOAT32)
    zero = zero and _spread(net, net.cast(zero, FLOAT32), x, axis, block_size)
    if is_float(dtype):
        return net.add(layers.Cast(dtype, bool(saturate)), net.plus(steps, zero))
    values = net.plus(net.unary(Function.ROUND, steps), zero)
    return net.cast(net.unary(Function.CLAMP, values, *integer_range(dtype)), dtype)


@operator("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantize_linear(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    _check_quantized_dtype(x.dtype)
    real = to_dtype(output_dtype) if output_dtype else scale.dtype
    if _is_fixed(FLOAT32, x.dtype, scale, zero):
        dequantized = net.add(layers.Dequantize(), quantized(net, x, scale, zero, axis, block_size))
        return net.cast(dequantized, real)
    zero = zero and _spread(net, net.cast(zero, FLOAT32), x, axis, block_size)
    scale = _spread(net, net.cast(scale, FLOAT32), x, axis, block_size)
    return net.cast(net.times(net.minus(net.cast(x, FLOAT32), zero), scale), real)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(net: Builder, x: Tensor) -> list[Tensor]:
    return net.add_many(DynamicQuantize(), x)


def _centered(net: Builder, values: Tensor, zero: Tensor | None, trailing_axes: int = 0) -> Tensor:
    """Return the values less their zero points, as int32.

    A vector of zero points lies along the axis that has `trailing_axes` after it.
    """
    if zero is not None and zero.rank == 1 and zero.shape != (1,):
        zero = net.unsqueeze(zero, *range(1, 1 + trailing_axes))
    return net.minus(net.cast(values, INT32), zero and net.cast(zero, INT32))


@operator("MatMulInteger", MICROSOFT + "MatMulInteger16")
def matmul_integer(
    net: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return net.add(layers.MatMul(), _centered(net, a, a_zero, 1), _centered(net, b, b_zero))


@operator("ConvInteger", shares=(convolve, window))
def conv_integer(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    centered = _centered(net, weights, weight_zero, weights.rank - 1)
    return conv(net, _centered(net, x, x_zero), centered, **attributes)


def accumulator_bias(
    net: Builder, bias: Tensor | None, x_scale: Tensor, scale: Tensor
) -> Tensor | None:
    """Return an int32 bias as a quantized tensor with the scale of the accumulators."""
    if bias is None:
        return None
    unit = np.float32(x_scale.number) * scale.numbers.astype(FLOAT32)
    return quantized(net, bias, constant(unit), None)


@operator("QLinearConv", MICROSOFT + "QLinearConv", shares=(convolve, window))
def qlinear_conv(
    net: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    rank, already_last = weights.rank, channels_last
    x = quantized(net, net.channels_first(x, rank) if already_last else x, x_scale, x_zero)
    weights = quantized(net, net.channels_last(weights, rank), weight_scale, weight_zero)
    bias = accumulator_bias(net, bias, x_scale, weight_scale)
    result = convolve(net, x, weights, bias, encoding_of(x.dtype, scale, zero), **attributes)
    return stored(net, net.channels_last(result, rank) if already_last else result)


@operator("QLinearMatMul")
def qlinear_matmul(
    net: Builder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    a, b = quantized(net, a, a_scale, a_zero, -2), quantized(net, b, b_scale, b_zero, -1)
    return stored(net, net.add(layers.MatMul(), a, b, encoding=encoding_of(a.dtype, scale, zero)))

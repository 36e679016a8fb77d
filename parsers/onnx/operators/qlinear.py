"""Converts the com.microsoft operators that ONNX Runtime's quantizer writes.

A QLinear operator is the ordinary layer on quantized tensors: its scales and zero points move from
its inputs onto the tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ....runtime.network import FLOAT32, Builder, Encoding, Layer, Tensor, constant, ints, layers
from ....runtime.network.errors import require
from ....runtime.network.layers import Function, Op, Pooling, Reduction
from ..registry import MICROSOFT, operator
from .convolution import global_pool, pool, window
from .normalization import as_rows
from .quantization import (
    accumulator_bias,
    dynamic_quantize_linear,
    encoding_of,
    matmul_integer,
    quantized,
    stored,
)
from .recurrent import lstm, run_directions


def _add_quantized(
    net: Builder, layer: Layer, inputs: Sequence[Tensor], scale: Tensor, zero: Tensor | None
) -> Tensor:
    """Add a layer on quantized inputs, and return the stored integers of its result."""
    dtype = next(tensor.dtype for tensor in inputs if tensor.quantization)
    return stored(net, net.add(layer, *inputs, encoding=encoding_of(dtype, scale, zero)))


def _register_binary(name: str, op: Op) -> None:
    @operator(MICROSOFT + name)
    def convert(
        net: Builder,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        inputs = quantized(net, a, a_scale, a_zero), quantized(net, b, b_scale, b_zero)
        return _add_quantized(net, layers.Binary(op), inputs, scale, zero)


_register_binary("QLinearAdd", Op.ADD)
_register_binary("QLinearMul", Op.MUL)


def _on_one_input(
    name: str, *shares: Callable[..., Any]
) -> Callable[[Callable[..., Tensor]], None]:
    """Register `function(net, x, encoding, **attributes)`, which works on quantized tensors."""

    def register(function: Callable[..., Tensor]) -> None:
        @operator(MICROSOFT + name, shares=(*shares, function))
        def convert(
            net: Builder,
            x: Tensor,
            x_scale: Tensor,
            x_zero: Tensor | None,
            scale: Tensor,
            zero: Tensor | None = None,
            **attributes: Any,
        ) -> Tensor:
            x, encoding = quantized(net, x, x_scale, x_zero), encoding_of(x.dtype, scale, zero)
            return stored(net, function(net, x, encoding, **attributes))

    return register


@_on_one_input("QLinearSigmoid")
def qlinear_sigmoid(net: Builder, x: Tensor, encoding: Encoding) -> Tensor:
    return net.add(layers.Unary(Function.SIGMOID), x, encoding=encoding)


@_on_one_input("QLinearLeakyRelu")
def qlinear_leaky_relu(
    net: Builder, x: Tensor, encoding: Encoding, *, alpha: float = 0.01
) -> Tensor:
    return net.add(layers.Unary(Function.LEAKY_RELU, alpha), x, encoding=encoding)


@_on_one_input("QLinearSoftmax")
def qlinear_softmax(
    net: Builder, x: Tensor, encoding: Encoding, *, opset: int, axis: int = -1
) -> Tensor:
    if opset >= 13:
        return net.add(layers.Softmax(axis), x, encoding=encoding)
    return as_rows(net, layers.Softmax(), x, axis, encoding)


@operator(MICROSOFT + "QLinearConcat")
def qlinear_concat(net: Builder, scale: Tensor, zero: Tensor, *rest: Tensor, axis: int) -> Tensor:
    require(rest and len(rest) % 3 == 0, "each input needs a scale and a zero point")
    triples = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    parts = [quantized(net, *triple) for triple in triples]
    return _add_quantized(net, layers.Concat(axis), parts, scale, zero)


@operator(MICROSOFT + "QLinearWhere")
def qlinear_where(
    net: Builder,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    choices = quantized(net, a, a_scale, a_zero), quantized(net, b, b_scale, b_zero)
    return _add_quantized(net, layers.Select(), [condition, *choices], scale, zero)


@_on_one_input("QLinearReduceMean")
def qlinear_reduce_mean(
    net: Builder, x: Tensor, encoding: Encoding, *, axes: Sequence[int], keepdims: int
) -> Tensor:
    return net.add(layers.Reduce(Reduction.MEAN, bool(keepdims)), x, ints(axes), encoding=encoding)


def qlinear_pool(
    net: Builder, x: Tensor, encoding: Encoding, *, channels_last: int = 0, **rest: Any
) -> Tensor:
    x = net.channels_first(x, x.rank) if channels_last else x
    if rest:
        mean = pool(net, Pooling.AVERAGE, x, encoding, **rest)
    else:
        mean = global_pool(net, Reduction.MEAN, x, encoding)
    return net.channels_last(mean, x.rank) if channels_last else mean


_on_one_input("QLinearAveragePool", pool, window)(qlinear_pool)
_on_one_input("QLinearGlobalAveragePool")(qlinear_pool)


@operator(MICROSOFT + "QGemm")
def quantized_gemm(
    net: Builder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    """Convert QGemm, whose result is float if it has no output scale."""
    require(b.rank == 2, "it needs 2-d weights")
    a_scale = net.times(a_scale, alpha)
    a = net.swap_last(a) if trans_a else a
    if scale is not None and (c is None or c.info.shape == (b.shape[0 if trans_b else 1],)):
        weights = quantized(net, b if trans_b else net.swap_last(b), b_scale, b_zero)
        inputs = [
            quantized(net, a, a_scale, a_zero),
            weights,
            accumulator_bias(net, c, a_scale, b_scale),
        ]
        return _add_quantized(net, layers.FullyConnected(), list(filter(None, inputs)), scale, zero)
    sums = matmul_integer(net, a, net.swap_last(b) if trans_b else b, a_zero, b_zero)
    real = net.times(net.cast(net.plus(sums, c), FLOAT32), net.times(a_scale, b_scale))
    if scale is None:
        return real
    return stored(net, net.add(layers.Quantize(), real, encoding=encoding_of(a.dtype, scale, zero)))


@operator(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(
    net: Builder,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = net.cast(matmul_integer(net, a, b, a_zero, b_zero), FLOAT32)
    unit = net.times(net.cast(a_scale, FLOAT32), net.cast(b_scale, FLOAT32))
    return net.plus(net.cast(net.times(sums, unit), a_scale.dtype), bias)


@operator(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    net: Builder,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    values, scale, zero = dynamic_quantize_linear(net, a)
    return matmul_integer_to_float(net, values, b, scale, b_scale, zero, b_zero, bias)


@operator(MICROSOFT + "DynamicQuantizeLSTM", shares=(lstm, run_directions))
def dynamic_quantize_lstm(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrent_scale: Tensor,
    recurrent_zero: Tensor,
    **attributes: Any,
) -> list[Tensor]:
    """Add a float LSTM on the dequantized weights, stored as [directions, features, gates]."""

    def dequantized(values: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        require(values.rank == 3 and values.numbers.size, "its weights need three axes")
        directions, _, gates = values.static_shape
        sizes = {t.numbers.size for t in (scale, zero)}
        require(sizes <= {directions, directions * gates}, "its scales do not fit its weights")
        scales, zeros = (t.numbers.reshape(directions, -1, 1) for t in (scale, zero))
        return constant((values.numbers.swapaxes(1, 2).astype(FLOAT32) - zeros) * scales)

    weights = dequantized(weights, weight_scale, weight_zero)
    recurrent = dequantized(recurrent, recurrent_scale, recurrent_zero)
    return lstm(net, x, weights, recurrent, bias, lengths, hidden, memory, peepholes, **attributes)

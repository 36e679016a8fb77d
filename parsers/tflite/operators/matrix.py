"""Converts fully connected layers and batched matmuls.

A float input with quantized weights is TFLite's dynamic-range quantization, in which each run
quantizes the input too.
"""

from ....runtime.network import Tensor, layers, require
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .activation import fused
from .convolution import accumulator_bias
from .registry import builtin


def _dynamic(x: Tensor, weights: Tensor) -> layers.Dynamic | None:
    """Return how a float input is quantized: row by row, as LiteRT's default kernels do."""
    return layers.Dynamic.PER_ROW if weights.quantization and x.dtype.kind == "f" else None


@builtin("FULLY_CONNECTED")
def fully_connected(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: int = 0,
    weights_format: int = 0,
    keep_num_dims: bool = False,
    quantized_bias_type: int = 0,
) -> Tensor:
    if weights_format:
        raise UnsupportedFormError("nncli does not read shuffled weights")
    require(weights.rank == 2, "the weights must be a matrix")
    is_rows = x.info.shape is not None and x.shape[1:] == weights.shape[1:]
    if not (keep_num_dims or is_rows):
        x = op.reshape(x, [-1, op.size(weights, 1)])
    layer = layers.FullyConnected(dynamic=_dynamic(x, weights))
    bias = accumulator_bias(op, x, weights, bias, quantized_bias_type)
    return fused(op, layer, fused_activation_function, x, weights, bias)


def _swap_last_axes(op: Operation, x: Tensor) -> Tensor:
    require(x.rank >= 2, "it takes matrices")
    return op.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


@builtin("BATCH_MATMUL")
def batch_matmul(
    op: Operation, a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False
) -> Tensor:
    a = _swap_last_axes(op, a) if adj_x else a
    if _dynamic(a, b) and b.rank == 2:
        weights = b if adj_y else _swap_last_axes(op, b)
        return op.emit(layers.FullyConnected(dynamic=_dynamic(a, b)), a, weights)
    b = _swap_last_axes(op, b) if adj_y else b
    if a.dtype.kind == op.output.dtype.kind == "i" and not op.output.quantization:
        a, b = op.cast(a, op.output.dtype), op.cast(b, op.output.dtype)
    return op.emit(layers.MatMul(), a, b)

"""Converts reductions, softmax and normalizations.

The normalizations have no layer of their own, and are composed in float32.
"""

from ....runtime.network import Tensor, ints, layers, require
from ....runtime.network.layers import Function, Op, Reduction, Unary
from ....runtime.network.shapes import axes_of
from ..operation import Operation
from .activation import activate
from .registry import builtin

_REDUCTIONS = {
    "MEAN": Reduction.MEAN,
    "REDUCE_ALL": Reduction.MIN,
    "REDUCE_ANY": Reduction.MAX,
    "REDUCE_MAX": Reduction.MAX,
    "REDUCE_MIN": Reduction.MIN,
    "REDUCE_PROD": Reduction.PRODUCT,
    "SUM": Reduction.SUM,
}
_SMALLEST_NORM = 1e-6


@builtin(*_REDUCTIONS)
def reduce(op: Operation, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    axes = op.vector(axes)
    if axes.value is not None and x.info.shape is not None:
        axes = ints(sorted(set(axes_of(axes.ints, x.rank))) if x.rank else [])
    return op.emit(layers.Reduce(_REDUCTIONS[op.entry.name], keep_dims), x, axes)


@builtin("ARG_MAX", "ARG_MIN")
def arg_extreme(op: Operation, x: Tensor, axis: Tensor) -> Tensor:
    require(op.output.dtype.kind == "i", "its output must be of integers")
    largest = op.entry.name == "ARG_MAX"
    return op.add(layers.ArgExtreme(largest, axis.integer, index_type=op.output.dtype), x)


@builtin("SOFTMAX")
def softmax(op: Operation, x: Tensor, *, beta: float) -> Tensor:
    return op.emit(layers.Softmax(beta=beta), x)


@builtin("LOG_SOFTMAX")
def log_softmax(op: Operation, x: Tensor) -> Tensor:
    return op.emit(layers.Softmax(log=True), x)


@builtin("L2_NORMALIZATION")
def l2_normalization(op: Operation, x: Tensor, *, fused_activation_function: int = 0) -> Tensor:
    x = op.real(x)
    squares = op.add(Unary(Function.SQUARE), x)
    total = op.add(layers.Reduce(Reduction.SUM, keep_dims=True), squares, ints([-1]))
    norm = op.binary(Op.MAX, op.add(Unary(Function.SQRT), total), _SMALLEST_NORM)
    return activate(op, op.binary(Op.DIV, x, norm), fused_activation_function)


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    op: Operation, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    """Compute the sum over neighbouring channels by an average pool along them."""
    x, width = op.real(x), 2 * radius + 1
    squares = op.reshape(op.add(Unary(Function.SQUARE), x), [-1, op.size(x, -1), 1])
    window = layers.Window((1,), (1,), ((radius, radius),))
    mean = op.add(layers.Pool(layers.Pooling.AVERAGE, (width,), window, True), squares)
    base = op.add(Unary(Function.LINEAR, alpha * width, bias), op.reshape(mean, op.sizes(x)))
    return op.binary(Op.MUL, x, op.binary(Op.POW, base, -beta))

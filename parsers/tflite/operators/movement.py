"""Converts the operators that reshape, join, split, pad and repeat.

They only move elements, so their results keep the quantization of their inputs. CONCATENATION alone
may requantize.
"""

import numpy as np

from ....runtime.network import FLOAT32, Tensor, constant, ints, layers
from ....runtime.network.layers import Op, PadMode
from ....runtime.network.shapes import axes_of
from ..operation import Operation
from .activation import activate
from .registry import builtin, present


@builtin("RESHAPE")
def reshape(
    op: Operation, x: Tensor, shape: Tensor | None = None, *, new_shape: tuple[int, ...] = ()
) -> Tensor:
    is_vector = shape and shape.info.shape is not None and shape.rank == 1
    if shape and (is_vector or not new_shape):
        return op.add(layers.Reshape(), x, op.vector(shape))
    if not new_shape:  # TFLite Micro goes by the output's shape, so its models may state no other.
        new_shape = op.graph.subgraph.tensor(op.entry.outputs[0]).shape if op.outputs else ()
    # Old converters write a scalar's shape as [0].
    return op.reshape(x, () if new_shape == (0,) else new_shape)


@builtin("SQUEEZE")
def squeeze(op: Operation, x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return op.squeeze(x, *squeeze_dims) if squeeze_dims else op.add(layers.Squeeze(), x)


@builtin("EXPAND_DIMS")
def expand_dims(op: Operation, x: Tensor, axis: Tensor) -> Tensor:
    return op.add(layers.Unsqueeze(), x, op.vector(axis))


@builtin("SHAPE")
def shape_of(op: Operation, x: Tensor) -> Tensor:
    return op.add(layers.ShapeOf(op.output.dtype), x)


@builtin("RANK")
def rank(op: Operation, x: Tensor) -> Tensor:
    return op.squeeze(op.shape(op.shape(x)), 0)


@builtin("TRANSPOSE")
def transpose(op: Operation, x: Tensor, permutation: Tensor) -> Tensor:
    order = axes_of(permutation.ints, len(permutation.ints))
    return op.add(layers.Transpose(order), x)


@builtin("CONCATENATION")
def concatenation(
    op: Operation,
    first: Tensor,
    *rest: Tensor | None,
    axis: int = 0,
    fused_activation_function: int = 0,
) -> Tensor:
    parts = [first, *present(rest)]
    if all(part.info.shape == () for part in parts):
        parts = [op.unsqueeze(part, 0) for part in parts]
    return activate(op, op.emit(layers.Concat(axis), *parts), fused_activation_function)


@builtin("PACK")
def pack(op: Operation, first: Tensor, *rest: Tensor | None, axis: int = 0) -> Tensor:
    return op.concat([op.unsqueeze(part, axis) for part in (first, *present(rest))], axis)


@builtin("UNPACK")
def unpack(op: Operation, x: Tensor, *, axis: int = 0) -> list[Tensor]:
    parts = op.net.add_many(layers.Split(axis, len(op.outputs)), x)
    return [op.squeeze(part, axis) for part in parts]


@builtin("SPLIT")
def split(op: Operation, axis: Tensor, x: Tensor) -> list[Tensor]:
    return op.net.add_many(layers.Split(axis.integer, len(op.outputs)), x)


@builtin("SPLIT_V")
def split_v(op: Operation, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    return op.net.add_many(layers.Split(axis.integer, len(op.outputs)), x, op.vector(sizes))


@builtin("PAD", "PADV2")
def pad(op: Operation, x: Tensor, pads: Tensor, fill: Tensor | None = None) -> Tensor:
    return op.add(layers.Pad(), x, op.integers(pads), fill)


@builtin("MIRROR_PAD")
def mirror_pad(op: Operation, x: Tensor, pads: Tensor, *, mode: int = 0) -> Tensor:
    return op.add(layers.Pad(PadMode.SYMMETRIC if mode else PadMode.REFLECT), x, op.integers(pads))


@builtin("TILE")
def tile(op: Operation, x: Tensor, repeats: Tensor) -> Tensor:
    return op.add(layers.Tile(), x, op.vector(repeats))


@builtin("BROADCAST_TO")
def broadcast_to(op: Operation, x: Tensor, shape: Tensor) -> Tensor:
    return op.add(layers.Broadcast(), x, op.vector(shape))


@builtin("FILL")
def fill(op: Operation, shape: Tensor, value: Tensor) -> Tensor:
    return op.add(layers.Broadcast(), value, op.vector(shape))


def zeros(op: Operation, like: Tensor, shape: Tensor) -> Tensor:
    """Return real zeros of this shape, with the dtype and quantization of `like`."""
    quantization = like.quantization
    if quantization and not quantization.per_tensor:
        zero = constant(0, FLOAT32)
    else:
        zero = constant(quantization.zero_point if quantization else 0, like.dtype, quantization)
    return op.add(layers.Broadcast(), zero, shape)


@builtin("ZEROS_LIKE")
def zeros_like(op: Operation, x: Tensor) -> Tensor:
    return zeros(op, x, op.shape(x))


@builtin("BROADCAST_ARGS")
def broadcast_args(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    shapes = op.vector(a), op.vector(b)
    lengths = [size for shape in shapes if isinstance(size := shape.shape[0], int)]
    if len(lengths) < 2:
        flag = constant(False)
        grids = [op.add(layers.Broadcast(), flag, shape) for shape in shapes]
        return op.shape(op.binary(Op.AND, *grids))
    a, b = (
        op.concat([ints(np.ones(max(lengths) - length)), shape])
        for shape, length in zip(shapes, lengths, strict=True)
    )
    return op.add(layers.Select(), op.binary(Op.EQUAL, a, 1), b, a)

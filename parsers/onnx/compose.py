"""Shorthands for building an operator out of common layers."""

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any, TypeAlias

from ...runtime.network import (
    FLOAT32,
    INT64,
    Array,
    Builder,
    DType,
    Tensor,
    Unknown,
    constant,
    ints,
    is_static,
    layers,
    require,
)
from ...runtime.network.layers import Function, Op, Reduction
from ...runtime.network.layers.indexing import Range
from ...runtime.network.shapes import axis_of
from ...runtime.network.types import kind_of

Operand: TypeAlias = Tensor | float
# A size, or a tensor of one or more.
Size: TypeAlias = Tensor | int


def like(x: Tensor, value: Operand) -> Tensor:
    """A number as a constant of x's type."""
    if isinstance(value, Tensor):
        return value
    require(not x.dtype.hasobject, "it does not take strings")
    require(kind_of(x.real_dtype) != "i" or isfinite(value), f"{value} is not an integer")
    return constant(value, x.real_dtype)


def numbers(x: Tensor) -> Array:
    """A constant's real values."""
    require(kind_of(x.dtype) in "bif", f"expected real numbers, but got {x.info}")
    return x.real_value()


def number(x: Tensor) -> Any:
    require(numbers(x).size == 1, f"expected one number, but got {x.info}")
    return numbers(x).item()


def binary(net: Builder, op: Op, a: Tensor, b: Operand) -> Tensor:
    return net.add(layers.Binary(op), a, like(a, b))


def add(net: Builder, a: Tensor, b: Operand | None) -> Tensor:
    """Adds nothing for an omitted bias."""
    return a if b is None else binary(net, Op.ADD, a, b)


def sub(net: Builder, a: Tensor, b: Operand | None) -> Tensor:
    return a if b is None else binary(net, Op.SUB, a, b)


def mul(net: Builder, a: Tensor, b: Operand) -> Tensor:
    return a if b == 1 else binary(net, Op.MUL, a, b)


def div(net: Builder, a: Tensor, b: Operand) -> Tensor:
    return binary(net, Op.DIV, a, b)


def unary(net: Builder, function: Function, x: Tensor, *parameters: float) -> Tensor:
    return net.add(layers.Unary(function, *parameters), x)


def where(net: Builder, condition: Tensor, then: Tensor, otherwise: Operand) -> Tensor:
    return net.add(layers.Select(), condition, then, like(then, otherwise))


def cast(net: Builder, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else net.add(layers.Cast(dtype), x)


def reduce(
    net: Builder, reduction: Reduction, x: Tensor, axes: Iterable[int], keep: bool = True
) -> Tensor:
    return net.add(layers.Reduce(reduction, keep), x, ints(list(axes)))


def transpose(net: Builder, x: Tensor, permutation: Iterable[int]) -> Tensor:
    """A constant is not copied: it becomes a view."""
    order = tuple(permutation)
    per_tensor = x.quantization is None or x.quantization.per_tensor
    if x.value is not None and per_tensor and sorted(order) == list(range(x.rank)):
        return constant(x.value.transpose(order), quantization=x.quantization, name=x.name)
    return net.add(layers.Transpose(order), x)


def swap_last(net: Builder, x: Tensor) -> Tensor:
    return x if x.rank < 2 else transpose(net, x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def move_axis(net: Builder, x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_of(target, x.rank), order.pop(axis_of(source, x.rank)))
    return x if order == sorted(order) else transpose(net, x, order)


def channels_last(net: Builder, x: Tensor, rank: int) -> Tensor:
    require(rank >= 2, "it needs a batch and a channel axis")
    require(x.info.shape is None or x.rank == rank, f"it needs an input of rank {rank}")
    return transpose(net, x, (0, *range(2, rank), 1))


def channels_first(net: Builder, x: Tensor, rank: int) -> Tensor:
    return transpose(net, x, (0, rank - 1, *range(1, rank - 1)))


def concat(net: Builder, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else net.add(layers.Concat(axis), *parts)


def split(net: Builder, x: Tensor, axis: int, parts: int | Sequence[int]) -> list[Tensor]:
    if isinstance(parts, int):
        return net.add_many(layers.Split(axis, parts), x)
    return net.add_many(layers.Split(axis, len(parts)), x, ints(parts))


def take(net: Builder, x: Tensor, indices: Tensor | int | Sequence[int], axis: int = 0) -> Tensor:
    return net.add(
        layers.Gather(axis), x, indices if isinstance(indices, Tensor) else ints(indices)
    )


def cut(
    net: Builder, x: Tensor, axis: int, start: Size, end: Size = layers.END, step: int = 1
) -> Tensor:
    bounds = (sizes(net, start), sizes(net, end), ints([axis]), ints([step]))
    return net.add(layers.Slice(), x, *bounds)


def flip(net: Builder, x: Tensor, axis: int) -> Tensor:
    return cut(net, x, axis, -1, -layers.END, -1)


def unsqueeze(net: Builder, x: Tensor, *axes: int) -> Tensor:
    return net.add(layers.Unsqueeze(), x, ints(axes)) if axes else x


def squeeze(net: Builder, x: Tensor, *axes: int) -> Tensor:
    return net.add(layers.Squeeze(), x, ints(axes))


def reshape(net: Builder, x: Tensor, *shape: Size) -> Tensor:
    """A 0 keeps the input's size on that axis."""
    return net.add(layers.Reshape(copy_zeros=True), x, sizes(net, *shape))


def reshape_like(net: Builder, x: Tensor, model: Tensor) -> Tensor:
    return net.add(layers.Reshape(), x, shape_of(net, model))


def expand(net: Builder, x: Tensor, *shape: Size) -> Tensor:
    return net.add(layers.Broadcast(), x, sizes(net, *shape))


def scalar(net: Builder, x: Tensor) -> Tensor:
    """Exporters often give a vector of one element where the standard asks for a scalar."""
    return x if x.info.shape == () else net.add(layers.Reshape(), x, ints([]))


def shape_of(net: Builder, x: Tensor) -> Tensor:
    return net.add(layers.ShapeOf(), x)


def size_of(net: Builder, x: Tensor, axis: int) -> Tensor:
    """A scalar."""
    return take(net, shape_of(net, x), axis)


def sizes(net: Builder, *parts: Size) -> Tensor:
    """A vector of all these numbers."""
    if all(isinstance(part, int) for part in parts):
        return constant(parts, INT64)  # type: ignore[arg-type]
    tensors = [cast(net, p, INT64) if isinstance(p, Tensor) else ints([p]) for p in parts]
    return concat(net, [t if t.rank else unsqueeze(net, t, 0) for t in tensors])


def static_shape(x: Tensor) -> tuple[int, ...]:
    shape = x.shape
    if not is_static(shape):
        raise Unknown
    return shape


def static_size(x: Tensor, axis: int) -> int:
    size = x.shape[axis_of(axis, x.rank)]
    if not isinstance(size, int):
        raise Unknown
    return size


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def widened(net: Builder, x: Tensor) -> Tensor:
    """For the steps within one operator, which could overflow a narrow float."""
    return cast(net, x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def present(x: Tensor | None) -> Tensor | None:
    """None for an empty tensor too, which some operators take to mean omitted."""
    return None if x is None or x.info.shape == (0,) else x


def count_up(net: Builder, limit: Size) -> Tensor:
    """0, 1, and so on below the limit."""
    end = cast(net, scalar(net, limit), INT64) if isinstance(limit, Tensor) else ints(limit)
    return net.add(Range(), ints(0), end, ints(1))

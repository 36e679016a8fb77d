"""These layers give the same elements, in the same order, another shape, or read a shape.

Flatten, Squeeze and Unsqueeze are layers of their own, since with free sizes there may be no
constant target that says the same as a Reshape.
"""

from collections.abc import Sequence
from typing import Any

from ..errors import LayerError, require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..quantization import DType
from ..shapes import (
    Dim,
    Shape,
    Symbol,
    Unknown,
    axes_of,
    differ,
    factored,
    is_static,
    product,
    show,
    unknown_sizes,
)
from ..tape import same, same_sizes
from ..types import INT32, INT64
from .traits import Inputs, Rearranging, has_same_shape


@with_parameters
class Reshaping(Rearranging):
    """A reshaping layer keeps the elements' order, so backends need only its output's shape."""

    takes = ANY_KIND
    moves_data = carries_sizes = True
    importance = 1
    sizing_inputs = (1,)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return has_same_shape(inputs, output)

    def follow_axis(self, inputs: Sequence[Any], axes: Sequence[Any], shape: Shape) -> int | None:
        if any(axis is not None for axis in axes[1:]):
            return None
        # An axis survives if one in the output has its size, and as many elements before it.
        wanted = product(inputs[0].shape[: axes[0]]), inputs[0].shape[axes[0]]
        candidates = ((product(shape[:at]), size) for at, size in enumerate(shape))
        return next((at for at, other in enumerate(candidates) if same_sizes(other, wanted)), None)


@with_parameters
class Reshape(Reshaping):
    """A Reshape's target may have one -1. With `copy_zeros`, a 0 keeps the input's size there."""

    copy_zeros: bool = False

    def shape(self, x: Tensor, target: Tensor) -> Shape:
        sizes = list(target.dims)
        if x.info.shape is None:
            return tuple(n if isinstance(n, Symbol) or n > 0 else Symbol() for n in sizes)
        for axis, size in enumerate(sizes):
            if size == 0 and self.copy_zeros:
                require(axis < x.rank, f"the new shape copies axis {axis}, which the input lacks")
                sizes[axis] = x.shape[axis]
        known = [size for size in sizes if size != -1]
        if len(known) < len(sizes) - 1 or any(isinstance(n, int) and n < 0 for n in known):
            raise LayerError(f"{show(sizes)} is not a shape")
        if len(known) < len(sizes):
            sizes[sizes.index(-1)] = _quotient(x.shape, known)
        if differ(product(sizes), product(x.shape)):
            fixed = "the constant shape" if target.producer is None else "the shape"
            raise LayerError(
                f"an input of {show(x.shape)} does not fit {fixed} {show(target.dims)}"
            )
        return tuple(sizes)


def _quotient(whole: Shape, parts: list[Dim]) -> Dim:
    """Return the size that a -1 beside `parts` stands for. Symbols on both sides cancel."""
    if Symbol in map(type, whole):
        (known, factors), (divided, taken) = factored(whole), factored(parts)
        whole, parts = (known, *factors), [divided, *taken]
    rest = list(whole)
    divisor: Dim = 1
    for part in parts:
        if (at := next((i for i, size in enumerate(rest) if same(size, part)), None)) is not None:
            del rest[at]
        else:
            divisor = divisor * part
    require(divisor != 0, "a size of -1 is ambiguous beside a size of 0")
    number = product(n for n in rest if isinstance(n, int))
    symbols = product(n for n in rest if not isinstance(n, int))
    if isinstance(number, int) and isinstance(divisor, int) and number % divisor == 0:
        return symbols * (number // divisor)
    return symbols * number // divisor


@with_parameters
class Flatten(Reshaping):
    """This layer makes a matrix whose columns are the axes from `axis` on."""

    axis: int

    def shape(self, x: Tensor) -> Shape:
        if x.info.shape is None:
            return unknown_sizes(2)
        require(-x.rank <= self.axis <= x.rank, f"axis {self.axis} is out of range")
        return product(x.shape[: self.axis]), product(x.shape[self.axis :])


@with_parameters
class Squeeze(Reshaping):
    """This layer drops the axes in its second input, or without that every axis of size 1."""

    def shape(self, x: Tensor, axes: Tensor | None = None) -> Shape:
        if axes is None:
            if not is_static(x.shape):
                raise Unknown
            return tuple(size for size in x.shape if size != 1)
        dropped = axes_of(axes.ints, x.rank)
        for axis in dropped:
            require(not differ(x.shape[axis], 1), f"axis {axis} has size {x.shape[axis]}, not 1")
        return tuple(size for axis, size in enumerate(x.shape) if axis not in dropped)


@with_parameters
class Unsqueeze(Reshaping):
    """This layer adds axes of size 1. Its second input gives their numbers in the output."""

    def shape(self, x: Tensor, axes: Tensor) -> Shape:
        rank = x.rank + len(axes.ints)
        added = set(axes_of(axes.ints, rank))
        require(len(added) == len(axes.ints), "an axis is repeated")
        sizes = iter(x.shape)
        return tuple(1 if axis in added else next(sizes) for axis in range(rank))


@with_parameters
class ShapeOf(Layer):
    importance = 1
    takes = ANY_KIND

    index_type: DType = INT64

    @property
    def kind(self) -> str:
        return "Shape"

    def dtype(self, x: Tensor) -> DType:
        require(self.index_type in (INT32, INT64), "a shape must be int32 or int64")
        return self.index_type

    def shape(self, x: Tensor) -> Shape:
        return (Symbol() if x.info.shape is None else x.rank,)

"""Data movement layers copy or rearrange elements, and compute no new values.

So they take every dtype, and can work on a quantized tensor's stored integers. Bounds, pads and
counts are inputs and not parameters, since a model may compute them.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from ..errors import LayerError, require
from ..graph import Tensor, ints
from ..layer import ANY_KIND, Layer, with_parameters
from ..limits import check_limit
from ..quantization import DType
from ..shapes import (
    Dim,
    Shape,
    Symbol,
    axes_of,
    axis_of,
    broadcast,
    differ,
    product,
    show,
    unknown_sizes,
)
from ..types import kind_of
from .traits import AlongAxis, Inputs, Permutation, Rearranging, Transposable, given, has_same_shape

# As a slice's end, this lies past any axis.
END = 2**31 - 1


@with_parameters
class Movement(Layer):
    importance = 1
    takes = ANY_KIND
    moves_data = True


@with_parameters
class Transpose(Movement, Rearranging):
    importance = 0

    permutation: tuple[int, ...]

    def shape(self, x: Tensor) -> Shape:
        shape = unknown_sizes(len(self.permutation)) if x.info.shape is None else x.shape
        if sorted(self.permutation) != list(range(len(shape))):
            raise LayerError(f"{show(self.permutation)} does not reorder {len(shape)} axes")
        return tuple(shape[axis] for axis in self.permutation)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return list(self.permutation) == sorted(self.permutation)

    def follow_axis(self, inputs: Inputs, axes: Sequence[Any], shape: Shape) -> int | None:
        return self.permutation.index(axes[0])


@with_parameters
class Concat(Movement, AlongAxis):
    data_inputs = slice(None)
    carries_sizes = takes_quantized = True

    axis: int

    def dtype(self, *parts: Tensor) -> DType:
        require(len({part.real_dtype for part in parts}) == 1, "the inputs' types differ")
        return parts[0].real_dtype

    def shape(self, *parts: Tensor) -> Shape:
        sizes = list(parts[0].shape)
        axis = axis_of(self.axis, len(sizes))
        for part in parts[1:]:
            require(part.rank == len(sizes), "the inputs' ranks differ")
            for index, size in enumerate(part.shape):
                if index == axis:
                    sizes[axis] = sizes[axis] + size
                elif differ(size, sizes[index]):
                    raise LayerError(f"the inputs' sizes differ on axis {index}")
                elif isinstance(size, int):
                    sizes[index] = size
        return tuple(sizes)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return len(inputs) == 1


@with_parameters
class Split(Movement, AlongAxis):
    """A split makes `count` parts of the given sizes, or of equal size with a smaller last one.

    One of the sizes may be -1.
    """

    carries_sizes = True
    sizing_inputs = (1,)

    axis: int
    count: int

    def dtype(self, x: Tensor, sizes: Tensor | None = None) -> list[DType]:
        require(self.count > 0, "there must be at least one part")
        check_limit("layers", self.count, "the number of a split's parts")
        return [x.real_dtype] * self.count

    def shape(self, x: Tensor, sizes: Tensor | None = None) -> list[Shape]:
        axis = axis_of(self.axis, x.rank)
        whole = x.shape[axis]
        if sizes is None:
            parts: list[Dim] = [(whole + (self.count - 1)) // self.count] * (self.count - 1) + [-1]
        else:
            parts = list(sizes.dims)
        if -1 in parts:
            parts[parts.index(-1)] = whole - (sum(parts) + 1)
        require(
            len(parts) == self.count
            and not differ(sum(parts), whole)
            and all(isinstance(part, Symbol) or part >= 0 for part in parts),
            f"an axis of {whole} does not split into {self.count} parts of {show(parts)}",
        )
        return [(*x.shape[:axis], part, *x.shape[axis + 1 :]) for part in parts]

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return self.count == 1 and has_same_shape(inputs, output)


@with_parameters
class Slice(Movement, Transposable):
    """A slice is Python's, from inputs of starts, ends, and optionally axes and steps."""

    carries_sizes = takes_quantized = True
    sizing_inputs = (1, 2, 3, 4)

    # With this, going backwards from before the axis gives its first element. Python gives nothing.
    keeps_first: bool = False

    def shape(
        self,
        x: Tensor,
        starts: Tensor,
        ends: Tensor,
        axes: Tensor | None = None,
        steps: Tensor | None = None,
    ) -> Shape:
        if axes is not None and axes.value is None:
            return unknown_sizes(x.rank)
        sizes = list(x.shape)
        for axis, start, end, step in self.bounds(x.rank, starts, ends, axes, steps):
            size = sizes[axis]
            if (
                isinstance(size, int)
                and isinstance(start, int)
                and isinstance(end, int)
                and isinstance(step, int)
            ):
                sizes[axis] = self.span(size, start, end, step)[1]
            elif (start, step) != (0, 1) or not _covers(end, size):
                sizes[axis] = Symbol()
        return tuple(sizes)

    @staticmethod
    def bounds(
        rank: int,
        starts: Tensor,
        ends: Tensor,
        axes: Tensor | None = None,
        steps: Tensor | None = None,
    ) -> list[tuple[int, Dim, Dim, Dim]]:
        """Return (axis, start, end, step) for each sliced axis."""
        first, last = starts.dims, ends.dims
        chosen = axes_of(range(len(first)) if axes is None else axes.ints, rank)
        strides = (1,) * len(first) if steps is None else steps.dims
        require(
            len(first) == len(last) == len(set(chosen)) == len(chosen) == len(strides),
            "the starts, ends, axes and steps do not match",
        )
        require(0 not in strides, "a step is 0")
        return list(zip(chosen, first, last, strides, strict=True))

    def span(self, size: int, start: int, end: int, step: int) -> tuple[int, int, int]:
        """Return the first index, the number of indices, and the step."""
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def inside(index: int) -> int:
            return max(index + size, low) if index < 0 else min(index, high)

        first = inside(self.cut(size, start, end, step).start)
        return first, max(-((first - inside(end)) // step), 0), step

    def indices(self, size: int, start: int, end: int, step: int) -> range:
        return range(size)[self.cut(size, start, end, step)]

    def cut(self, size: int, start: int, end: int, step: int) -> slice:
        return slice(max(start, -size) if self.keeps_first else start, end, step)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        steps = given(inputs, 4)
        return has_same_shape(inputs, output) and (steps is None or set(steps.ints) <= {1})

    def mixed_axes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        x, cuts = inputs[0], self.bounds(inputs[0].rank, *inputs[1:])
        return tuple(
            axis
            for axis, start, end, step in cuts
            if (start, step) != (0, 1) or not _covers(end, x.shape[axis])
        )

    def can_transpose(self, inputs: Inputs) -> bool:
        return (axes := given(inputs, 3)) is None or axes.value is not None

    def transposed(self, inputs: Sequence[Any], permutation: Permutation) -> tuple[Layer, Inputs]:
        axes = named.ints if (named := given(inputs, 3)) else range(len(inputs[1].dims))
        moved = ints([permutation[axis] for axis in axes_of(axes, len(permutation))])
        return self, [*inputs[1:3], moved, *inputs[4:]]


def _covers(end: Dim, size: Dim) -> bool:
    """Return whether a slice's end is certain to reach the end of an axis of this size."""
    return end == size or (isinstance(end, int) and end >= (size if isinstance(size, int) else END))


class PadMode(Enum):
    """The modes are named as in numpy.pad."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
    WRAP = "wrap"


@with_parameters
class Pad(Movement, Transposable):
    """This layer pads by its second input, of [rank, 2], and crops where that is negative.

    The third input is the fill, which is 0 by default.
    """

    index_inputs = (1,)
    takes_quantized = True
    sizing_inputs = (1,)

    mode: PadMode = PadMode.CONSTANT

    def shape(self, x: Tensor, pads: Tensor, fill: Tensor | None = None) -> Shape:
        if fill and fill.info.shape is not None:
            alike = kind_of(fill.real_dtype) == kind_of(x.real_dtype) or x.quantization
            require(alike and not differ(product(fill.shape), 1), "the fill must be one element")
        if pads.value is None:
            return unknown_sizes(x.rank)
        amounts = pads.ints
        require(len(amounts) == 2 * x.rank, f"it needs two pads for each of {x.rank} axes")
        require(all(-END <= amount <= END for amount in amounts), "a pad does not fit in 31 bits")
        sizes = tuple(n + (amounts[2 * i] + amounts[2 * i + 1]) for i, n in enumerate(x.shape))
        require(all(isinstance(n, Symbol) or n >= 0 for n in sizes), "the pads crop too much")
        return sizes

    def is_identity(self, inputs: Sequence[Any], output: Tensor) -> bool:
        return has_same_shape(inputs, output) and not any(inputs[1].ints)

    def mixed_axes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple({at // 2: None for at, pad in enumerate(inputs[1].ints) if pad})

    def can_transpose(self, inputs: Sequence[Any]) -> bool:
        return inputs[1].value is not None

    def transposed(self, inputs: Sequence[Any], permutation: Permutation) -> tuple[Layer, Inputs]:
        pads = np.reshape(inputs[1].ints, (-1, 2))[np.argsort(permutation)]
        return self, [ints(pads), *inputs[2:]]


@with_parameters
class Tile(Movement):
    takes_quantized = True
    sizing_inputs = (1,)

    def shape(self, x: Tensor, repeats: Tensor) -> Shape:
        counts = repeats.dims
        require(len(counts) == x.rank, f"it needs a count for each of {x.rank} axes")
        require(all(isinstance(n, Symbol) or n >= 0 for n in counts), "a count is negative")
        return tuple(size * count for size, count in zip(x.shape, counts, strict=True))

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return has_same_shape(inputs, output)


@with_parameters
class Broadcast(Movement):
    """This layer broadcasts its input and a shape against each other. From a scalar, it fills."""

    takes_quantized = True
    sizing_inputs = (1,)

    def shape(self, x: Tensor, target: Tensor) -> Shape:
        sizes = target.dims
        require(all(isinstance(n, Symbol) or n >= 0 for n in sizes), "a size is negative")
        return broadcast(x.shape, sizes)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return has_same_shape(inputs, output)


@with_parameters
class Gather(Movement, AlongAxis):
    """A gather is numpy.take for each index of the first `batch_dims` axes.

    Indices may be negative.
    """

    carries_sizes = takes_quantized = True

    axis: int = 0
    batch_dims: int = 0

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        axis, batch = axis_of(self.axis, x.rank), self.batch_dims
        require(indices.dtype.kind in "iu", "the indices must be integers")
        require(
            0 <= batch <= min(axis, indices.rank)
            and not any(map(differ, x.shape[:batch], indices.shape[:batch])),
            f"the input and the indices do not share {batch} batch axes",
        )
        return x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :]

    def can_transpose(self, inputs: Sequence[Any]) -> bool:
        return not self.batch_dims and inputs[1].info.shape is not None and inputs[1].rank <= 1

    def follow_axis(self, inputs: Sequence[Any], axes: Sequence[Any], shape: Shape) -> int | None:
        (along,), (in_data, in_indices) = self.mixed_axes(inputs), axes
        if self.batch_dims or None not in axes or in_data == along:
            return None
        if in_data is None:
            return int(along + in_indices)
        return int(in_data + (inputs[1].rank - 1) * (along < in_data))

"""These layers work with indices: gathers, scatters, searches, ranges and running sums."""

from enum import Enum
from math import ceil, isfinite

import numpy as np

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol, Unknown, axis_of, differ, show
from ..tape import recorded
from ..types import INT64, kind_of
from .movement import Movement


def _check_indices(indices: Tensor) -> None:
    require(indices.dtype.kind in "iu", "the indices must be integers")


def _addressed(x: Tensor, indices: Tensor, batch: int) -> Shape:
    """Infer the shape of what the index tuples along the indices' last axis pick from x."""
    _check_indices(indices)
    require(0 <= batch < indices.rank, "the indices have too few axes")
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise Unknown
    require(batch + depth <= x.rank, f"an index of {depth} numbers has more than the input's axes")
    return indices.shape[:-1] + x.shape[batch + depth :]


@with_parameters
class GatherElements(Movement):
    """This layer reads one element for each index, which replaces its own index along `axis`."""

    index_inputs = (1,)

    axis: int

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        _check_indices(indices)
        axis_of(self.axis, x.rank)
        require(x.rank == indices.rank, "the input and the indices need one rank")
        return indices.shape


@with_parameters
class GatherNd(Movement):
    """This layer reads slices by index tuples, which lie along the last axis of the indices.

    Each tuple addresses the axes after the first `batch_dims`.
    """

    batch_dims: int = 0

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        return _addressed(x, indices, self.batch_dims)


class Combine(Enum):
    """This says how a scattered update is combined with the value that is there."""

    REPLACE = "none"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    MAX = "max"
    MIN = "min"
    MEAN = "mean"

    @property
    def kinds(self) -> str:
        return {"none": ANY_KIND, "sub": "ifc", "mean": "ifc"}.get(self.value, "bifc")


@with_parameters
class ScatterElements(Layer):
    """This layer copies its input, with updates at the indices that GatherElements would read."""

    index_inputs = (1,)

    axis: int
    combine: Combine = Combine.REPLACE

    def element_kinds(self) -> str:
        return self.combine.kinds

    def shape(self, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
        _check_updates(x, updates, GatherElements(self.axis).shape(x, indices))
        return x.shape


@with_parameters
class ScatterNd(Layer):
    """This layer copies its input, with updates at the indices that GatherNd would read."""

    index_inputs = (1,)

    combine: Combine = Combine.REPLACE

    def element_kinds(self) -> str:
        return self.combine.kinds

    def shape(self, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
        if indices.info.shape == () or (indices.info.shape and isinstance(indices.shape[-1], int)):
            _check_updates(x, updates, _addressed(x, indices, 0))
        return x.shape


@with_parameters
class ScatterNdInPlace(ScatterNd):
    """This ScatterNd writes into the caller's input, and gives that as its result."""

    pure = False
    has_effect = True

    @property
    def kind(self) -> str:
        return "ScatterNd"


def _check_updates(x: Tensor, updates: Tensor, expected: Shape) -> None:
    require(kind_of(x.real_dtype) == kind_of(updates.real_dtype), "the inputs' types differ")
    shape = updates.info.shape
    fits = shape is None or (len(shape) == len(expected) and not any(map(differ, shape, expected)))
    require(fits, f"the updates should be {show(expected)}")


@with_parameters
class TopK(Layer):
    """This layer gives the k best values, best first, and their indices. Ties keep their order."""

    index_inputs = (1,)
    sizing_inputs = (1,)

    axis: int = -1
    largest: bool = True
    index_type: DType = INT64

    def dtype(self, x: Tensor, k: Tensor) -> list[DType]:
        return [x.real_dtype, self.index_type]

    def shape(self, x: Tensor, k: Tensor) -> list[Shape]:
        axis = axis_of(self.axis, x.rank)
        counts = (Symbol(),) if k.value is None and k.sizes is None else k.dims
        require(len(counts) == 1, "k must be a single number")
        count, size = counts[0], x.shape[axis]
        if isinstance(count, int) and isinstance(size, int):
            require(0 <= count <= size, f"an axis of {size} has no top {count}")
        return [(*x.shape[:axis], count, *x.shape[axis + 1 :])] * 2


@with_parameters
class NonZero(Layer):
    """This layer gives the indices of the elements that are not zero, as [rank, count]."""

    takes = ANY_KIND
    sized_by_data = True

    def dtype(self, x: Tensor) -> DType:
        return INT64

    def shape(self, x: Tensor) -> Shape:
        return Symbol() if x.info.shape is None else x.rank, Symbol()


@with_parameters
class Unique(Layer):
    """This layer gives the distinct slices along `axis`, or elements, ascending or as first seen.

    It also gives where each first occurs, which of them each input is, and how often each occurs.
    """

    takes = ANY_KIND
    sized_by_data = True

    axis: int | None = None
    ascending: bool = True

    def dtype(self, x: Tensor) -> list[DType]:
        return [x.real_dtype, INT64, INT64, INT64]

    def shape(self, x: Tensor) -> list[Shape]:
        count = Symbol()
        if self.axis is None:
            return [(count,), (count,), (Symbol(),), (count,)]
        axis = axis_of(self.axis, x.rank)
        values = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [values, (count,), (x.shape[axis],), (count,)]


@with_parameters
class Range(Layer):
    """A range counts from a start up to a limit, which it leaves out, by a step."""

    sizing_inputs = (0, 1, 2)

    # With this, the elements are counted in the inputs' own precision, not in float64.
    counts_narrowly: bool = False

    def shape(self, start: Tensor, limit: Tensor, step: Tensor) -> Shape:
        for bound in (start, limit, step):
            require(bound.value is None or bound.value.size == 1, "it takes three single numbers")
        if start.value is None or step.value is None:
            return (Symbol(),)
        first, stride = start.array.item(), step.array.item()
        require(stride != 0, "the step is 0")
        if limit.value is None:
            counts_up = (first, stride) == (0, 1) and limit.sizes is not None
            return limit.dims if counts_up else (Symbol(),)
        last = limit.array.item()
        if all(isinstance(bound, int) for bound in (first, last, stride)):
            return (max(-((first - last) // stride), 0),)
        return (_count(first, last, stride, start.dtype if self.counts_narrowly else None),)


@recorded
def _count(first: float, last: float, stride: float, dtype: DType | None) -> int:
    start, limit, step = np.array([first, last, stride], dtype or float)
    count = float((limit - start) / step)
    require(isfinite(count), "the range has no end")
    return max(ceil(count), 0)


@with_parameters
class Cumulative(Layer):
    """This layer gives running sums or products along the axis in its second input."""

    takes = "ifc"
    sizing_inputs = (1,)

    product: bool = False
    exclusive: bool = False
    reverse: bool = False

    @property
    def kind(self) -> str:
        return "CumProd" if self.product else "CumSum"

    def shape(self, x: Tensor, axis: Tensor) -> Shape:
        if axis.value is not None:
            axis_of(axis.integer, x.rank)
        return x.shape


@with_parameters
class ReverseSequence(Movement):
    """This layer reverses the first steps of each sequence, as many as the second input says."""

    batch_axis: int
    time_axis: int

    def shape(self, x: Tensor, lengths: Tensor) -> Shape:
        batch, time = axis_of(self.batch_axis, x.rank), axis_of(self.time_axis, x.rank)
        _check_indices(lengths)
        require(batch != time, "the batch and time axes are the same")
        require(
            lengths.rank == 1 and not differ(lengths.shape[0], x.shape[batch]),
            "it needs a length for each sequence",
        )
        return x.shape

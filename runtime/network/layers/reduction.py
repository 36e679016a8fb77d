"""These layers combine the elements along an axis: reductions, softmax and normalization."""

from dataclasses import replace
from enum import Enum, auto

from ..errors import require
from ..graph import Tensor, ints
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, axes_of, axis_of, broadcast, differ, unknown_sizes
from ..types import INT64
from .elementwise import camel_case
from .traits import AlongAxis, Inputs, Permutation, RowWise, Transposable, given, has_same_shape


class Reduction(Enum):
    SUM = auto()
    MEAN = auto()
    PRODUCT = auto()
    MAX = auto()  # On booleans, this is "any".
    MIN = auto()  # On booleans, this is "all".


def _reduced(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keep_dims or i not in axes)


@with_parameters
class Reduce(Transposable):
    """This layer reduces the axes in its second input: none if it is empty, all if omitted."""

    index_inputs = (1,)
    takes_quantized = True
    takes = "bifc"
    sizing_inputs = (1,)

    reduction: Reduction
    keep_dims: bool = False

    @property
    def kind(self) -> str:
        return f"Reduce{camel_case(self.reduction)}"

    def shape(self, x: Tensor, axes: Tensor | None = None) -> Shape:
        if axes is not None and axes.value is None and self.keep_dims:
            return unknown_sizes(x.rank)
        chosen = range(x.rank) if axes is None else axes.ints
        return _reduced(x.shape, axes_of(chosen, x.rank), self.keep_dims)

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return has_same_shape(inputs, output)

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        rank, axes = self.rank(inputs), given(inputs, 1)
        return tuple(sorted(set(axes_of(axes.ints if axes else range(rank), rank))))

    def can_transpose(self, inputs: Inputs) -> bool:
        return (axes := given(inputs, 1)) is None or axes.value is not None

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        return self, [ints(sorted(permutation[axis] for axis in self.mixed_axes(inputs)))]


@with_parameters
class ArgExtreme(AlongAxis):
    """This layer gives the index of the largest or smallest element.

    Of equal ones it takes the first, or with `last` the last.
    """

    takes = "bif"

    largest: bool
    axis: int
    keep_dims: bool = False
    last: bool = False
    index_type: DType = INT64

    @property
    def kind(self) -> str:
        return "ArgMax" if self.largest else "ArgMin"

    def dtype(self, x: Tensor) -> DType:
        return self.index_type

    def shape(self, x: Tensor) -> Shape:
        axis = axis_of(self.axis, x.rank)
        require(x.shape[axis] != 0, "the axis is empty")
        return _reduced(x.shape, (axis,), self.keep_dims)


@with_parameters
class Softmax(AlongAxis, RowWise):
    """This layer gives the softmax of beta * x, or its logarithm."""

    takes_quantized = prefers_last_axis = inexact = True
    importance = 3

    axis: int = -1
    log: bool = False
    beta: float = 1.0

    @property
    def kind(self) -> str:
        return "LogSoftmax" if self.log else "Softmax"

    def shape(self, x: Tensor) -> Shape:
        axis_of(self.axis, x.rank)
        return x.shape

    def for_rows(self, rank: int) -> Layer:
        return replace(self, axis=-1)


@with_parameters
class Normalize(Transposable, RowWise):
    """This layer gives (x - mean) / sqrt(variance + epsilon) * scale + shift, over `axes`.

    This is layer, instance and group normalization, and without `center` RMS normalization.
    The scale and shift are optional, and broadcast to the input.
    """

    data_inputs = slice(None)
    prefers_last_axis = inexact = True
    importance = 3

    axes: tuple[int, ...]
    epsilon: float
    center: bool = True

    def shape(self, x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None) -> Shape:
        axes_of(self.axes, x.rank)
        for factor in filter(None, (scale, shift)):
            grown = broadcast(x.shape, factor.shape)
            require(
                len(grown) == x.rank and not any(map(differ, grown, x.shape)),
                "the scale or shift is larger than the input",
            )
        return x.shape

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return tuple(sorted(set(axes_of(self.axes, self.rank(inputs)))))

    def for_rows(self, rank: int) -> Layer:
        return replace(self, axes=(rank - 1,))

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        axes = sorted(permutation[axis] for axis in self.mixed_axes(inputs))
        return replace(self, axes=tuple(axes)), []

"""Layers that look along an axis: reductions and normalizations."""

from dataclasses import dataclass
from enum import Enum, auto

from ..errors import require
from ..graph import Tensor
from ..layer import Layer
from ..quantization import DType
from ..shapes import Shape, axes_of, axis_of, broadcast, differ, unknown_sizes
from ..types import INT64
from .elementwise import camel_case


class Reduction(Enum):
    SUM = auto()
    MEAN = auto()
    PRODUCT = auto()
    MAX = auto()  # "any" on booleans
    MIN = auto()  # "all" on booleans


def _reduced(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keep_dims or i not in axes)


@dataclass(frozen=True)
class Reduce(Layer):
    """Reduces the axes in the second input: none if that is empty, all if it is omitted."""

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


@dataclass(frozen=True)
class ArgExtreme(Layer):
    """The index of the largest or smallest element; of equal ones, the first or the `last`."""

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


@dataclass(frozen=True)
class Softmax(Layer):
    """The softmax of beta * x, or its logarithm."""

    axis: int = -1
    log: bool = False
    beta: float = 1.0

    @property
    def kind(self) -> str:
        return "LogSoftmax" if self.log else "Softmax"

    def shape(self, x: Tensor) -> Shape:
        axis_of(self.axis, x.rank)
        return x.shape


@dataclass(frozen=True)
class Normalize(Layer):
    """(x - mean) / sqrt(variance + epsilon) over `axes`, times a scale, plus a shift.

    This is layer, instance and group normalization, and without `center` RMS normalization.
    The scale and shift are optional, and broadcast to the input.
    """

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

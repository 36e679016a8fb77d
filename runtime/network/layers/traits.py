"""What layers of several families have in common. Passes ask for these, not for kinds."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, ClassVar, TypeAlias

from ..graph import Tensor
from ..layer import Layer
from ..shapes import axis_of

Inputs: TypeAlias = Sequence[Tensor | None]
Permutation: TypeAlias = tuple[int, ...]


class Clamping(Layer):
    """Has a `clamp` among its parameters."""


class Product(Layer):
    """Sums products of its first two inputs. On quantized tensors, those sums are exact."""

    takes_quantized = True
    importance = 4


class Dynamic(Enum):
    """How each run quantizes a product's float input to 8 bits."""

    # To uint8, over the range widened to include zero:
    PER_TENSOR = "tensor"
    PER_ROW = "row"
    # To -127..127, by the largest magnitude in each of the weights' blocks. This one only permits.
    PER_BLOCK = "block"


class Weighted(Product, Clamping):
    """Takes data, weights whose first axis is the output's last, and an optional bias."""

    dynamic: Dynamic | None = None


class Rearranging(Layer):
    """Gives each element of its input once, so that it commutes with any function of them."""

    takes_quantized = True


class RowWise(Layer):
    """May treat each row, along the last axis, alone and alike."""

    def for_rows(self, rank: int) -> Layer:
        """The same, if it does, for an input whose rows are grouped into another rank."""
        return self


class Transposable(Layer):
    """Can be restated to work on its data as that was before a Transpose."""

    # Its kernels would move the axes that it mixes to the end, and back.
    prefers_last_axis: ClassVar[bool] = False

    def can_transpose(self, inputs: Inputs) -> bool:
        return True

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        """The layer and its parameter inputs, where axis i has become axis `permutation[i]`."""
        return self, inputs[len(inputs[self.data_inputs]) :]


class AlongAxis(Transposable):
    """Mixes only the positions along its `axis`."""

    axis: int

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return (axis_of(self.axis, self.rank(inputs)),)

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        layer: Any = self
        moved = replace(layer, axis=permutation[axis_of(self.axis, len(permutation))])
        return moved, super().transposed(inputs, permutation)[1]


def has_same_shape(inputs: Sequence[Any], output: Tensor) -> bool:
    return bool(inputs[0].shape == output.shape)


def given(inputs: Inputs, index: int) -> Tensor | None:
    return inputs[index] if index < len(inputs) else None

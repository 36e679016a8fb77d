"""Traits are base classes for what layers of several families have in common.

A rewrite names the trait that makes it valid, and not a list of kinds, so it also applies to a
layer that is added later. "Product" covers convolutions, fully connected layers and matmuls.
"""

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
    """A clamping layer has a `clamp` among its parameters, so a ReLU can be fused into it."""


class Product(Layer):
    """A product multiplies and accumulates its first two inputs, exactly if they are quantized."""

    takes_quantized = True
    importance = 4


class Dynamic(Enum):
    """This says how each run quantizes a product's float input to 8 bits."""

    # These two quantize to uint8, over the input's range widened to include zero.
    PER_TENSOR = "tensor"
    PER_ROW = "row"
    # This quantizes to -127..127, by the largest magnitude in each of the weights' blocks. It is a
    # permission: a backend may keep the input in floats.
    PER_BLOCK = "block"


class Weighted(Product, Clamping):
    """A weighted layer takes data, weights and an optional bias.

    The weights' first axis is the output's last.
    """

    dynamic: Dynamic | None = None


class Rearranging(Layer):
    """Such a layer gives each input element once, so it commutes with any elementwise function."""

    takes_quantized = True


class RowWise(Layer):
    """Such a layer may treat each row, along the last axis, alone and alike."""

    def for_rows(self, rank: int) -> Layer:
        """Restate a layer that treats rows alone for an input of the same rows in another rank."""
        return self


class Transposable(Layer):
    """Such a layer can be restated to work on its data as that was before a Transpose."""

    # Its kernels would move the axes that it mixes to the end, and back.
    prefers_last_axis: ClassVar[bool] = False

    def can_transpose(self, inputs: Inputs) -> bool:
        return True

    def transposed(self, inputs: Inputs, permutation: Permutation) -> tuple[Layer, Inputs]:
        """Return the layer and its parameter inputs for when axis i has become `permutation[i]`."""
        return self, inputs[len(inputs[self.data_inputs]) :]


class AlongAxis(Transposable):
    """Such a layer mixes elements only along its `axis`."""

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
    """Return the input at this index, or None if it is omitted."""
    return inputs[index] if index < len(inputs) else None

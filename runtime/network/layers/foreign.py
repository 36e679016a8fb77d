"""Operators that nncli does not know."""

from collections.abc import Callable
from typing import Any

from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..types import TensorInfo


@with_parameters
class Opaque(Layer):
    """An operator whose outputs are as the file declares them. No plan can foresee their shapes."""

    takes_containers = True
    pure = False

    operator: str
    outputs: tuple[TensorInfo, ...]

    @property
    def kind(self) -> str:
        return self.operator

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return list(self.outputs)


class Foreign(Opaque):
    """The base of the layers for unknown operators."""


@with_parameters
class Unsupported(Foreign):
    """Holds an operator's place, so that all of a model's gaps can be reported at once."""

    reason: str


@with_parameters
class Custom(Foreign):
    """An operator that the user supplied as a NumPy function of the stored input arrays."""

    function: Callable[..., Any]

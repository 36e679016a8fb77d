"""These layers stand for operators that nncli does not know.

They keep such an operator in the graph, so that a model can be inspected without it, or run with
the user's own function.
"""

from collections.abc import Callable
from typing import Any

from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..types import TensorInfo


@with_parameters
class Opaque(Layer):
    """An opaque layer's outputs are as the file declares them. No plan can infer their shapes."""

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
    """A foreign layer is an operator for which nncli has no definition."""


@with_parameters
class Unsupported(Foreign):
    """This is a placeholder for an operator, so that all of a model's gaps are reported at once."""

    reason: str


@with_parameters
class Custom(Foreign):
    """The user supplied this operator, as a NumPy function of the stored input arrays."""

    function: Callable[..., Any]

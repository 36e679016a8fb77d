"""Operators that nncli does not know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..graph import Tensor
from ..layer import Layer
from ..types import TensorInfo


@dataclass(frozen=True)
class Foreign(Layer):
    """The base of these layers. Their outputs are as the file declares them."""

    takes_containers = True
    pure = False

    operator: str
    outputs: tuple[TensorInfo, ...]

    @property
    def kind(self) -> str:
        return self.operator

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return list(self.outputs)


@dataclass(frozen=True)
class Unsupported(Foreign):
    """Holds an operator's place, so that all of a model's gaps can be reported at once."""

    reason: str


@dataclass(frozen=True)
class Custom(Foreign):
    """An operator that the user supplied as a NumPy function of the stored input arrays."""

    function: Callable[..., Any]

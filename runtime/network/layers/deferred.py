"""What a parser can settle only during a run."""

from collections.abc import Callable
from dataclasses import dataclass

from ..graph import Tensor
from ..layer import Layer
from ..types import TensorInfo, Value
from .foreign import Opaque


@dataclass(frozen=True)
class Deferred(Opaque):
    """An operator whose layers depend on a rank or a value that only a run can tell.

    `run` builds and evaluates them, from the stored input arrays.
    """

    run: Callable[..., list[Value]]


@dataclass(frozen=True)
class Expect(Layer):
    """Stops a run whose condition is not `value`: it chose a branch that cannot take the inputs."""

    pure = False
    has_effect = True

    value: bool
    cause: str

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []

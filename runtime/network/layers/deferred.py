"""What only a run can settle, or report."""

from collections.abc import Callable

from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..types import TensorInfo, Value
from .foreign import Opaque


@with_parameters
class Deferred(Opaque):
    """An operator whose layers depend on a rank or a value that only a run can tell.

    `run` builds and evaluates them, from the stored input arrays.
    """

    run: Callable[..., list[Value]]


@with_parameters
class Rejected(Opaque):
    """Stops a run that reaches it: the optimizer found that the operator's inputs never fit."""

    cause: str


@with_parameters
class Expect(Layer):
    """Stops a run whose condition is not `value`: it chose a branch that cannot take the inputs."""

    pure = False
    has_effect = True

    value: bool
    cause: str

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []

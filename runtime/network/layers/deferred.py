"""These layers stand for what cannot be settled, or must not be reported, before a run.

A fault in a branch that is never taken must not stop the model from loading, so it becomes a layer
that fails when it is reached.
"""

from collections.abc import Callable

from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..types import TensorInfo, Value
from .foreign import Opaque


@with_parameters
class Deferred(Opaque):
    """This operator's layers depend on a rank or a value that only a run can tell.

    `run` builds and evaluates them, from the stored input arrays.
    """

    run: Callable[..., list[Value]]


@with_parameters
class Rejected(Opaque):
    """This layer stops any run that reaches it. The optimizer found that its inputs never fit."""

    cause: str


@with_parameters
class Expect(Layer):
    """This layer stops a run whose condition is not `value`.

    Such a run chose a branch that cannot take the inputs.
    """

    pure = False
    has_effect = True

    value: bool
    cause: str

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []

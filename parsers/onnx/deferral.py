"""Converts a node during a run, when its layers depend on a rank or value not known before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...runtime.network import (
    Builder,
    Evaluator,
    LayerError,
    NodeError,
    Source,
    Tensor,
    Unknown,
    Value,
    constant,
    require,
)
from ..unsupported import UnsupportedFormError


@dataclass(frozen=True, eq=False)
class LateConversion:
    """Converts with the actual inputs as constants, and evaluates the layers one by one."""

    convert: Callable[[Builder, Sequence[Tensor | None]], Sequence[Tensor | None]]
    evaluate: Evaluator
    sources: tuple[Source, ...]

    def __call__(self, *arrays: Value) -> list[Value]:
        net = Builder(self.evaluate)
        net.sources = self.sources
        require(not any(isinstance(array, list) for array in arrays), "it takes no sequence")
        inputs = [None if array is None else constant(np.asarray(array)) for array in arrays]
        try:
            outputs = self.convert(net, inputs)
        except NodeError as error:
            raise LayerError(error.cause) from None
        except UnsupportedFormError as error:
            raise LayerError(str(error)) from None
        except Unknown:
            raise LayerError("its outputs' ranks cannot be worked out") from None
        return net.compute(outputs)

"""These workloads build an operator's layers during a run, or report a fault that a run reached."""

from typing import NoReturn

import numpy as np

from ...network import Array, LayerError, Value, require
from ...network.layers.deferred import Deferred, Expect, Rejected
from .registry import workload


@workload(Deferred, stored=True)
def deferred(layer: Deferred, *inputs: Value) -> tuple[Value, ...]:
    results = layer.run(*inputs)
    for result, info in zip(results, layer.outputs, strict=True):
        if isinstance(result, np.ndarray):
            require(result.dtype == info.dtype, f"it gives {result.dtype}, not {info.dtype}")
    return tuple(results)


@workload(Rejected, stored=True)
def rejected(layer: Rejected, *inputs: Value) -> NoReturn:
    raise LayerError(layer.cause)


@workload(Expect, stored=True)
def expect(layer: Expect, condition: Array) -> tuple[()]:
    require(condition.size == 1, "a condition must have one element")
    require(bool(condition.item()) == layer.value, layer.cause)
    return ()

"""Measures what one core can do, so that a layer's speed has something to be set against."""

from typing import Final

import numpy as np

from ...memory.store import WeightStore
from ...network import FLOAT32, Node, Tensor, TensorInfo, layers
from .arguments import MapArgs
from .executor import Machine, Runner
from .planner import Planner

# Independent sums in the kernels.
PEAK_CHAINS: Final = 10
_TURNS = 100_000
_TRIES = 15


def peak_macs_per_second(machine: Machine) -> dict[str, float]:
    planner, result = Planner(machine, WeightStore(), [], {}), Tensor(TensorInfo(FLOAT32, ()))
    planner.node, view = Node(layers.MatMul(), [], [result]), planner.output(result)
    for kernel in "peak_floats", "peak_bytes":
        planner.step(kernel, MapArgs(x=view, y=view, size=_TURNS))
    plan, runner, seconds = planner.finish([result]), Runner(machine), np.zeros((_TRIES, 2))
    for row in seconds:
        runner.run(plan, [], row)
    floats, words = (_TURNS * PEAK_CHAINS * machine.lanes / seconds.min(0)).tolist()
    return {"float32": floats, "int8": words * machine.byte_terms}

"""Measures one core's peak rate of multiply-adds, to set a layer's speed against.

It times kernels that only multiply and add in registers, and keeps the best of several tries.
"""

from typing import Final

import numpy as np

from ....memory.store import WeightStore
from ....network import FLOAT32, Node, Tensor, TensorInfo, layers
from ....network.tape import Tape
from ...backend import Segment
from ...sizing import ResolvedTensors
from ..arguments.structs import MapArgs
from ..executor import Machine, Plan, Runner
from ..planning.finishing import finish
from ..planning.planner import Planner
from .timings import TALLY

# The kernels keep this many independent accumulators, which hides the latency of each.
PEAK_CHAINS: Final = 10
_ITERATIONS = 100_000
_TRIES = 15


def peak_macs_per_second(machine: Machine) -> dict[str, float]:
    planner = Planner(machine, WeightStore(), [], ResolvedTensors({}))
    result = Tensor(TensorInfo(FLOAT32, ()))
    planner.node, view = Node(layers.MatMul(), [], [result]), planner.output(result)
    for kernel in "peak_floats", "peak_bytes":
        planner.step(kernel, MapArgs(x=view, y=view, size=_ITERATIONS))
    tape, runner, tallies = Tape(), Runner(machine), np.zeros((_TRIES, 2), TALLY)
    plan = Plan(finish(planner, Segment(outputs=[result]), tape, None), tape.values)
    for row in tallies:
        runner.run(plan, [], row)
    seconds = tallies["seconds"]
    floats, words = (_ITERATIONS * PEAK_CHAINS * machine.lanes / seconds.min(0)).tolist()
    return {
        "float32": floats,
        "int8": words * (4 if machine.has_safe_quads else machine.byte_terms),
    }

"""Runs Range and the random-number layers, which make a tensor from a few numbers.

The generator is counter-based: one step makes the run's key, and a second computes each number from
that key and its position. So the number of threads does not change a draw.
"""

import numpy as np

from ....memory.store import Blob
from ....network import FLOAT32, INT64, Node
from ....network.layers import indexing
from ....network.layers.random import Random
from ...views import View
from ..arguments.elementwise_program import FLOAT64, UINT64
from ..arguments.storage import value_refusal
from ..arguments.structs import Float64, Struct
from ..planning.planner import Planner
from .base import Workload, workload


class RangeArgs(Struct):
    """y is int64, counted by `start` and `step`, or else float64, by their real twins."""

    y: View
    size: int
    is_integer: bool
    start: int = 0
    step: int = 0
    real_start: Float64 = 0
    real_step: Float64 = 0


class RandomArgs(Struct):
    """`runs` counts the draws so far. Without a seed, each draw's key comes from the system."""

    y: View
    key: View
    runs: Blob[np.uint64]
    has_seed: bool
    seed: int
    size: int
    normal: bool
    is_float64: bool


@workload(indexing.Range)
class RangeWorkload(Workload[indexing.Range]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        tensors = *node.operands, node.output
        if any(t.quantization or t.dtype == UINT64 or t.dtype != tensors[0].dtype for t in tensors):
            return "it needs plain bounds of one type, other than uint64"
        return value_refusal(tensors)

    def plan(self, plan: Planner) -> None:
        start, _, step = (np.asarray(plan.sized(t).value).item() for t in self.node.operands)
        is_integer = self.y.dtype.kind in "iu"
        y = plan.new(plan.shape(self.y), INT64 if is_integer else FLOAT64)
        args = RangeArgs(y=y, size=y.size, is_integer=is_integer)
        if is_integer:
            args.start, args.step = start, step
        else:
            args.real_start, args.real_step = start, step
        plan.step("count_up", args, plan.tiles(0.5 * y.size, y.size))
        plan.store(self.y, y)


@workload(Random)
class RandomWorkload(Workload[Random]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal([node.output])

    def prepare(self) -> None:
        self.runs = Blob[np.uint64](np.zeros(1, UINT64))

    def plan(self, plan: Planner) -> None:
        layer, is_float64 = self.layer, self.y.dtype == FLOAT64
        y = plan.new(plan.shape(self.y), FLOAT64 if is_float64 else FLOAT32)
        args = RandomArgs(
            y=y,
            key=plan.new((), UINT64),
            runs=self.runs,
            has_seed=layer.seed is not None,
            seed=(layer.seed or 0) % 2**63,
            size=y.size,
            normal=layer.normal,
            is_float64=is_float64,
        )
        plan.step("next_key", args, fault="the system gives no random seed")
        plan.step("draw", args, plan.tiles(y.size * (40 if is_float64 else 2), y.size // 64))
        plan.store(self.y, y)

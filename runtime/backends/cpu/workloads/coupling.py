"""Runs the pairwise coupling that gives a support vector classifier's probabilities."""

from ....network import FLOAT32, Node
from ....network.layers.tabular import CouplePairs
from ..arguments.elementwise_program import FLOAT64
from ..arguments.structs import type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .reduction import AxisArgs


@workload(CouplePairs)
class CouplePairsWorkload(Workload[CouplePairs]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, CouplePairs)
        if node.layer.classes < 2:
            return "it needs a pair of classes"
        is_float = all(t.dtype in (FLOAT32, FLOAT64) for t in (*node.operands, node.output))
        return None if is_float else "it takes only float32 and float64"

    def plan(self, plan: Planner) -> None:
        x, y, classes = plan.dense(plan.view(self.x)), plan.output(self.y), self.layer.classes
        rows, scratch = x.shape[0], (classes + 2) * classes * FLOAT64.itemsize
        args = AxisArgs(x=x, y=y, outer=rows, length=classes, inner=1, type=type_of(x.dtype))
        plan.step("couple_pairs", args, plan.tiles(50 * y.size * classes, rows), scratch)

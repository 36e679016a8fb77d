"""Runs dynamic time warping, in one tile since each cell depends on those before it."""

import numpy as np

from ....network import FLOAT32, Node
from ....network.layers.alignment import DynamicTimeWarping
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload


class WarpingArgs(Struct):
    costs: View
    # These have the path's cost to each cell of one row, and the last move to each cell.
    totals: View
    moves: View
    path: View
    length: View
    rows: int
    columns: int


@workload(DynamicTimeWarping)
class WarpingWorkload(Workload[DynamicTimeWarping]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs)

    def plan(self, plan: Planner) -> None:
        costs = plan.dense(plan.real(self.x))
        rows, columns = costs.shape
        path, length = plan.output_counted(self.y, (2, rows + columns - 1), 1)
        args = WarpingArgs(
            costs=costs,
            totals=plan.new((columns,), FLOAT32),
            moves=plan.new(costs.shape, np.dtype(np.uint8)),
            path=path,
            length=length,
            rows=rows,
            columns=columns,
        )
        plan.step("warp_time", args)

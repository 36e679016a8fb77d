"""Non-maximum suppression."""

from collections.abc import Sequence
from typing import Annotated

from ....network import FLOAT32, INT32, Node, require
from ....network.layers.detection import NonMaxSuppression, SelectBoxes
from ....network.tape import minimum
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload


class SuppressionArgs(Struct):
    boxes: View
    scores: View
    kept: View  # for each batch and class: a count, then room for `most` boxes' indices
    rows: View
    row_count: View
    batch: int
    classes: int
    count: int
    most: int
    overlap: float
    threshold: float
    has_threshold: bool
    centered: bool


class SelectBoxesArgs(Struct):
    boxes: View
    scores: View
    # The overlap that suppresses, the score to exceed, and sigma.
    numbers: Annotated[Sequence[View], 3]
    indices: View
    kept_scores: View
    kept_count: View
    count: int
    most: int


@workload(NonMaxSuppression)
class SuppressionWorkload(Workload[NonMaxSuppression]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs[:2])

    def plan(self, plan: Planner) -> None:
        boxes, scores = (plan.dense(plan.real(tensor)) for tensor in self.node.operands[:2])
        given = [tensor and plan.sized(tensor) for tensor in map(self.node.input, (2, 3, 4))]
        (batch, classes, count), (most, overlap, threshold) = scores.shape, given
        require(count < 2**31, "the cpu backend cannot index so many boxes")
        limit = minimum(max(most.integer, 0), count) if most else 0
        rows, row_count = plan.output_counted(self.y, (batch * classes * limit, 3))
        args = SuppressionArgs(
            boxes=boxes, scores=scores, kept=plan.new((batch, classes, 1 + limit), INT32),
            rows=rows, row_count=row_count, batch=batch, classes=classes, count=count, most=limit,
            overlap=overlap.real_value().item() if overlap else 0, centered=self.layer.centered,
            threshold=threshold.real_value().item() if threshold else 0,
            has_threshold=bool(threshold),
        )  # fmt: skip
        require(0 <= args.overlap <= 1, "the overlap threshold must lie between 0 and 1")
        tiles = plan.tiles(scores.size * (4 + limit / 16), batch * classes)
        plan.step("suppress", args, tiles, 8 * count + 20 * limit)
        plan.step("list_kept", args)


@workload(SelectBoxes)
class SoftSuppressionWorkload(Workload[SelectBoxes]):
    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.inputs[:2], *node.inputs[3:], node.outputs[1]))

    def plan(self, plan: Planner) -> None:
        boxes, scores = (plan.dense(plan.real(tensor)) for tensor in self.node.operands[:2])
        numbers = [
            plan.real(t) if t else plan.zero(FLOAT32) for t in map(self.node.input, (3, 4, 5))
        ]
        outputs, count = self.node.outputs, scores.size
        indices, kept, valid = map(plan.new, map(plan.shape, outputs), (INT32, FLOAT32, INT32))
        require(count < 2**31, "the cpu backend cannot index so many boxes")
        args = SelectBoxesArgs(
            boxes=boxes, scores=scores, numbers=numbers, indices=indices, kept_scores=kept,
            kept_count=valid, count=count, most=indices.size,
        )  # fmt: skip
        plan.step("select_boxes", args, plan.slices(10 * count * indices.size, 1), 8 * count)
        for tensor, view in zip(outputs, (indices, kept, valid), strict=True):
            plan.store(tensor, view)

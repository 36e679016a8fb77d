"""Runs non-maximum suppression (NMS), as ONNX and as TFLite define it.

ONNX's treats each class of each image alone, so one step spreads those over the threads, and a
second joins their results. TFLite's has a single class, and may be soft: it lowers the scores of
overlapping boxes instead of dropping them.
"""

from collections.abc import Sequence
from typing import Annotated, Final

import numpy as np

from ....network import FLOAT32, INT32, Node, require
from ....network.layers.detection import NonMaxSuppression, SelectBoxes
from ....network.tape import minimum
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload

# The kernel remembers a kept box by its four edges and its area.
KEPT_BOX_FIELDS: Final = 5


class SuppressionArgs(Struct):
    boxes: View
    scores: View
    kept: View  # Each image and class has a count here, and then room for `max_kept` indices.
    rows: View
    row_count: View
    batch: int
    classes: int
    count: int
    max_kept: int
    iou_threshold: float
    score_threshold: float
    has_score_threshold: bool
    centered: bool
    kept_boxes_offset: int  # Scratch has a heap of 64-bit keys at its start, and the boxes here.


class ScoredBox(Struct):
    box: Int32
    score: float


class SelectBoxesArgs(Struct):
    boxes: View
    scores: View
    # These are the IoU threshold, the score threshold and soft NMS's sigma.
    numbers: Annotated[Sequence[View], 3]
    indices: View
    kept_scores: View
    kept_count: View
    count: int
    max_kept: int


@workload(NonMaxSuppression)
class SuppressionWorkload(Workload[NonMaxSuppression]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs[:2])

    def plan(self, plan: Planner) -> None:
        boxes, scores = (plan.dense(plan.real(tensor)) for tensor in self.node.operands[:2])
        max_given, iou, score = (t and plan.sized(t) for t in map(self.node.input, (2, 3, 4)))
        batch, classes, count = scores.shape
        require(count < 2**31, "the cpu backend cannot index so many boxes")
        max_kept = minimum(max(max_given.integer, 0), count) if max_given else 0
        rows, row_count = plan.output_counted(self.y, (batch * classes * max_kept, 3))
        scratch = ScratchLayout()
        scratch.add(count, np.uint64)
        args = SuppressionArgs(
            boxes=boxes,
            scores=scores,
            kept=plan.new((batch, classes, 1 + max_kept), INT32),
            rows=rows,
            row_count=row_count,
            batch=batch,
            classes=classes,
            count=count,
            max_kept=max_kept,
            iou_threshold=iou.real_value().item() if iou else 0,
            score_threshold=score.real_value().item() if score else 0,
            has_score_threshold=bool(score),
            centered=self.layer.centered,
            kept_boxes_offset=scratch.add(KEPT_BOX_FIELDS * max_kept, FLOAT32),
        )
        require(0 <= args.iou_threshold <= 1, "the overlap threshold must lie between 0 and 1")
        tiles = plan.tiles(scores.size * (4 + max_kept / 16), batch * classes)
        plan.step("suppress", args, tiles, scratch.size)
        plan.step("list_kept", args)


@workload(SelectBoxes)
class SelectBoxesWorkload(Workload[SelectBoxes]):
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
            boxes=boxes,
            scores=scores,
            numbers=numbers,
            indices=indices,
            kept_scores=kept,
            kept_count=valid,
            count=count,
            max_kept=indices.size,
        )
        tiles = plan.slices(10 * count * indices.size, 1)
        plan.step("select_boxes", args, tiles, count * dtype_of(ScoredBox).itemsize)
        for tensor, view in zip(outputs, (indices, kept, valid), strict=True):
            plan.store(tensor, view)

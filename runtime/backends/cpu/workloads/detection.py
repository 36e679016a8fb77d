"""The boxes of an SSD."""

from collections.abc import Sequence
from math import prod
from typing import Annotated

from ....network import Node, require
from ....network.layers.detection import DetectionPostProcess
from ....network.tape import minimum
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload


class DetectionArgs(Struct):
    """As DetectionPostProcess. `columns` counts an anchor's scores, and `width` its encoding."""

    encodings: View
    scores: View
    anchors: View
    out_boxes: View
    out_classes: View
    out_scores: View
    out_count: View
    anchor_count: int
    width: int
    columns: int
    classes: int
    max_detections: int
    classes_per_detection: int
    detections_per_class: int
    per_class: bool
    score_threshold: float
    iou_threshold: float
    scales: Annotated[Sequence[float], 4]


@workload(DetectionPostProcess)
class DetectionWorkload(Workload[DetectionPostProcess]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs)

    def plan(self, plan: Planner) -> None:
        encodings, scores, anchors = (plan.dense(plan.real(t)) for t in self.node.operands)
        require(prod(scores.shape[1:]) < 2**31, "the cpu backend cannot index so many scores")
        outputs = [plan.new(plan.shape(tensor)) for tensor in self.node.outputs]
        layer, (batch, anchor_count, columns) = self.layer, scores.shape
        args = DetectionArgs(
            encodings=encodings, scores=scores, anchors=anchors, out_boxes=outputs[0],
            out_classes=outputs[1], out_scores=outputs[2], out_count=outputs[3],
            anchor_count=anchor_count, width=encodings.shape[2], columns=columns, **vars(layer),
        )  # fmt: skip
        args.detections_per_class = max(layer.detections_per_class, 0)
        for_all_classes = layer.classes * args.detections_per_class
        kept = for_all_classes if layer.per_class else layer.max_detections
        scratch = 28 * minimum(kept, scores.size) + 4 * (anchor_count + layer.classes)
        plan.step("detect", args, batch, scratch)
        for tensor, view in zip(self.node.outputs, outputs, strict=True):
            plan.store(tensor, view)

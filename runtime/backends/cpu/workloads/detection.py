"""Runs an SSD's post-processing: box decoding and non-maximum suppression, in one kernel.

The two are not split into steps, so that only the boxes which suppression visits are decoded.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated

from ....network import FLOAT32, Node, require
from ....network.layers.detection import DetectionPostProcess
from ....network.tape import minimum
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload


class KeptAnchor(Struct):
    anchor: Int32
    label: Int32


class DetectionArgs(Struct):
    """The fields from `classes` to `scales` are those of the DetectionPostProcess layer."""

    encodings: View
    scores: View
    anchors: View
    out_boxes: View
    out_classes: View
    out_scores: View
    out_count: View
    anchor_count: int
    encoding_size: int
    scores_per_anchor: int  # The classes are the last of these.
    classes: int
    max_detections: int
    classes_per_detection: int
    detections_per_class: int
    per_class: bool
    score_threshold: float
    iou_threshold: float
    scales: Annotated[Sequence[float], 4]
    # These are the offsets of the arrays in scratch.
    boxes_offset: int = 0
    kept_offset: int = 0
    candidates_offset: int = 0


@workload(DetectionPostProcess)
class DetectionWorkload(Workload[DetectionPostProcess]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs)

    def plan(self, plan: Planner) -> None:
        encodings, scores, anchors = (plan.dense(plan.real(t)) for t in self.node.operands)
        require(prod(scores.shape[1:]) < 2**31, "the cpu backend cannot index so many scores")
        outputs = [plan.new(plan.shape(tensor)) for tensor in self.node.outputs]
        out_boxes, out_classes, out_scores, out_count = outputs
        layer, (batch, anchor_count, scores_per_anchor) = self.layer, scores.shape
        args = DetectionArgs(
            encodings=encodings,
            scores=scores,
            anchors=anchors,
            out_boxes=out_boxes,
            out_classes=out_classes,
            out_scores=out_scores,
            out_count=out_count,
            anchor_count=anchor_count,
            encoding_size=encodings.shape[2],
            scores_per_anchor=scores_per_anchor,
            **vars(layer),
        )
        args.detections_per_class = max(layer.detections_per_class, 0)
        for_all_classes = layer.classes * args.detections_per_class
        max_kept = minimum(
            for_all_classes if layer.per_class else layer.max_detections, scores.size
        )
        scratch = ScratchLayout()
        args.boxes_offset = scratch.add(4 * max_kept, FLOAT32)
        args.kept_offset = scratch.add(max_kept, dtype_of(KeptAnchor))
        # The candidates are first the anchors, and then the kept boxes or one box's classes.
        args.candidates_offset = scratch.add(anchor_count + max_kept + layer.classes, FLOAT32)
        plan.step("detect", args, batch, scratch.size)
        for tensor, view in zip(self.node.outputs, outputs, strict=True):
            plan.store(tensor, view)

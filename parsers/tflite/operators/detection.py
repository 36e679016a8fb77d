"""Converts non-maximum suppression, and the post-processing of SSD detectors that includes it."""

from ....runtime.network import Tensor, require
from ....runtime.network.layers.detection import DetectionPostProcess, SelectBoxes
from ..operation import Operation
from .registry import builtin, custom


@custom("TFLite_Detection_PostProcess")
def detection_post_process(
    op: Operation,
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    num_classes: int,
    max_detections: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Tensor]:
    counts = num_classes, max_detections, max_classes_per_detection, detections_per_class
    scales = y_scale, x_scale, h_scale, w_scale
    numbers = (*counts, *scales, nms_score_threshold, nms_iou_threshold)
    require(all(isinstance(number, int | float) for number in numbers), "an option is no number")
    layer = DetectionPostProcess(
        classes=int(num_classes),
        max_detections=int(max_detections),
        classes_per_detection=int(max_classes_per_detection),
        detections_per_class=int(detections_per_class),
        per_class=bool(use_regular_nms),
        score_threshold=nms_score_threshold,
        iou_threshold=nms_iou_threshold,
        scales=scales,
    )
    return op.net.add_many(layer, encodings, scores, anchors)


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    op: Operation,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
) -> list[Tensor]:
    settings = op.integers(limit), iou_threshold, score_threshold, sigma
    indices, kept_scores, count = op.net.add_many(SelectBoxes(), boxes, scores, *settings)
    return [indices, count] if sigma is None else [indices, kept_scores, count]

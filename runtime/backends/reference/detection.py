"""These workloads do greedy non-maximum suppression.

The layers differ in whether a score or an overlap that equals its threshold passes, so each has its
own loop.
"""

from math import prod

import numpy as np

from ...network import Array, check_limit, constant, require
from ...network.layers.detection import DetectionPostProcess, NonMaxSuppression, SelectBoxes
from .registry import workload


def _overlaps(box: Array, boxes: Array) -> Array:
    """Return a box's intersection over union with each of the boxes. An empty box overlaps none."""
    area, areas = (box[2:] - box[:2]).prod(), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = np.maximum(sides, 0).prod(1)
    return np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _unsuppressed(layer: DetectionPostProcess, boxes: Array, scores: Array, limit: int) -> Array:
    """Return the indices of the boxes that survive suppression, best first."""
    waiting = np.flatnonzero(scores >= layer.score_threshold)
    waiting = waiting[_best_first(scores[waiting])]
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        waiting = waiting[_overlaps(boxes[best], boxes[waiting]) <= layer.iou_threshold]
    return np.array(kept, np.intp)


def _decode(layer: DetectionPostProcess, encodings: Array, anchors: Array) -> Array:
    """Apply the predicted offsets to the anchors, and return each box's corners."""
    offsets = encodings[..., :4].astype(np.float64) / layer.scales
    centres = (offsets[..., :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    half_sizes = (0.5 * np.exp(offsets[..., 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centres - half_sizes, centres + half_sizes], -1)


def _by_best_class(layer: DetectionPostProcess, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """Suppress by each box's best score, and return the anchors kept and their best classes."""
    kept = _unsuppressed(layer, boxes, scores.max(1), layer.max_detections)
    return kept, _best_first(scores[kept])[:, : layer.classes_per_detection]


def _by_each_class(layer: DetectionPostProcess, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """Suppress within each class, and return the best anchors over all, with one class each."""
    found = [_unsuppressed(layer, boxes, column, layer.detections_per_class) for column in scores.T]
    kept, classes = np.concatenate(found), np.repeat(range(len(found)), list(map(len, found)))
    best = _best_first(scores[kept, classes])[: layer.max_detections]
    return kept[best], classes[best, None]


@workload(DetectionPostProcess)
def detection_post_process(
    layer: DetectionPostProcess, encodings: Array, scores: Array, anchors: Array
) -> tuple[Array, ...]:
    shape = len(scores), layer.max_detections * layer.classes_per_detection
    out_boxes = np.zeros((*shape, 4), np.float32)
    out_classes, out_scores = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    counts = np.zeros(len(scores), np.float32)
    choose = _by_each_class if layer.per_class else _by_best_class
    stride = 1 if layer.per_class else layer.classes_per_detection
    for image, boxes in enumerate(_decode(layer, encodings, anchors)):
        class_scores = scores[image, :, -layer.classes :]
        kept, classes = choose(layer, boxes, class_scores)
        rows = np.arange(len(kept))[:, None] * stride + np.arange(classes.shape[1])
        out_boxes[image, rows] = boxes[kept, None]
        out_classes[image, rows] = classes
        out_scores[image, rows] = class_scores[kept[:, None], classes]
        counts[image] = len(kept)
    return out_boxes, out_classes, out_scores, counts


@workload(SelectBoxes)
def select_boxes(
    layer: SelectBoxes,
    boxes: Array,
    scores: Array,
    limit: Array,
    iou_threshold: Array,
    score_threshold: Array,
    sigma: Array | None = None,
) -> tuple[Array, ...]:
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    indices, kept_scores = np.zeros(limit.item(), np.int32), np.zeros(limit.item(), np.float32)
    waiting = np.flatnonzero(scores > score_threshold)
    scores, count = scores[waiting], 0
    while len(waiting) and count < len(indices):
        best = scores.argmax()
        indices[count], kept_scores[count] = waiting[best], scores[best]
        count += 1
        overlaps = _overlaps(boxes[waiting[best]], boxes[waiting])
        if sigma is not None and sigma > 0:
            scores = scores * np.exp(-0.5 / sigma * overlaps * overlaps)
        alive = (overlaps < iou_threshold) & (scores > score_threshold)
        alive[best] = False
        waiting, scores = waiting[alive], scores[alive]
    return indices, kept_scores, np.array(count)


@workload(NonMaxSuppression)
def non_max_suppression(
    layer: NonMaxSuppression,
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    threshold: Array | None = None,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if layer.centered:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(-1)
    allowed = 0 if overlap is None else overlap.item()
    require(0 <= allowed <= 1, "the overlap threshold must lie between 0 and 1")
    kept = []
    check_limit("loop_turns", prod(scores.shape[:2]), "an iteration for each class of boxes")
    for batch, category in np.ndindex(scores.shape[:2]):
        row = scores[batch, category]
        left = np.argsort(-row, kind="stable")
        if threshold is not None:
            left = left[row[left] > threshold.item()]
        for _ in range(0 if most is None else constant(most).integer):
            if not left.size:
                break
            best, left = left[0], left[1:]
            kept.append((batch, category, best))
            start = np.maximum(low[batch, best], low[batch, left])
            end = np.minimum(high[batch, best], high[batch, left])
            shared = np.maximum(end - start, 0).prod(-1)
            union = areas[batch, best] + areas[batch, left] - shared
            left = left[~(shared / union > allowed)]  # Two empty boxes give NaN, and stay.
    return np.array(kept, np.int64).reshape(-1, 3)

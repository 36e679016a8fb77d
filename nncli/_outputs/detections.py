"""Recognizes a detector's outputs by their shapes and ranges, and lists what it found."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._writing.text import Document
from ..runtime.network import Array

_SIDES = ("left", "top", "right", "bottom")
_MOST_OVERLAP = 0.45
_MOST_FOUND = 300
# Boxes that go further than this are in pixels, and not in fractions of the picture.
_LARGEST_FRACTION = 2


class Candidates(NamedTuple):
    boxes: Array  # [count, 4], in the order of _SIDES
    classes: Array
    scores: Array
    # Whether the model left overlapping boxes of one object to its user.
    overlap: bool


def find_candidates(outputs: Mapping[str, Array], model_format: str) -> Candidates | None:
    """The outputs are real values. None if they are not a detector's, on one picture."""
    arrays = {
        name: array[0] if array.ndim > 1 and len(array) == 1 and array.shape != (1, 4) else array
        for name, array in outputs.items()
        if array.dtype.kind in "iuf"
    }
    if len(outputs) == len(arrays) == 1:
        return _from_grid(*arrays.values())
    for name, boxes in arrays.items():
        if boxes.ndim == 2 and boxes.shape[1] == 4:
            others = {key: array for key, array in arrays.items() if key != name}
            found = _from_lists(boxes, others, model_format) or _from_table(boxes, others)
            if found:
                return found
    return None


def _are_scores(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(((array >= 0) & (array <= 1)).all())


def _from_lists(boxes: Array, others: dict[str, Array], model_format: str) -> Candidates | None:
    """Boxes, classes, scores and perhaps a count, as in TensorFlow's and torchvision's models."""
    names = [name for name, array in others.items() if array.shape == (len(boxes),)]
    # Where the values could be either, a name decides, and then the usual order.
    names.sort(key=lambda name: "score" in name.lower())
    whole = [name for name in names if (others[name] == np.rint(others[name])).all()]
    scoring = [name for name in names if name not in whole[:1] and _are_scores(others[name])]
    if not whole or not scoring:
        return None
    counts = [one for name, one in others.items() if one.size == 1 and name not in names]
    if counts or model_format == "tflite":
        boxes = boxes[:, [1, 0, 3, 2]]
    valid = np.arange(len(boxes)) < (counts[0].item() if counts else len(boxes))
    return Candidates(boxes[valid], others[whole[0]][valid], others[scoring[0]][valid], False)


def _from_table(boxes: Array, others: dict[str, Array]) -> Candidates | None:
    """Corners, and a row of scores for each. Rows that sum to 1 begin with the background."""
    are_corners = boxes.size and np.mean(boxes[:, 2:] >= boxes[:, :2]) > 0.99
    for scores in others.values() if are_corners else ():
        if scores.ndim == 2 and len(scores) == len(boxes) and scores.size and _are_scores(scores):
            skipped = int(scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.02))
            objects = scores[:, skipped:]
            return Candidates(boxes, objects.argmax(axis=1) + skipped, objects.max(axis=1), True)
    return None


def _from_grid(grid: Array) -> Candidates | None:
    """Ultralytics' YOLO: a column for each anchor, with its centre, its size, then its scores."""
    if grid.ndim != 2 or not 4 < len(grid) < grid.shape[1] / 8 or not _are_scores(grid[4:]):
        return None
    centres, sizes, scores = grid[:2].T, grid[2:4].T, grid[4:]
    if not (sizes > 0).all() or np.allclose(grid.sum(axis=1), 1, atol=0.02):  # rows of a softmax
        return None
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return Candidates(boxes, scores.argmax(axis=0), scores.max(axis=0), True)


def describe(
    candidates: Candidates, seen_size: tuple[int, int], labels: list[str], min_score: float
) -> list[Document]:
    """Best first, with each side as a fraction of the picture."""
    boxes, classes, scores, overlap = candidates
    finite = np.isfinite(boxes).all(axis=1) & np.isfinite(classes)
    order = np.argsort(-scores, kind="stable")
    order = order[(finite & (scores >= min_score))[order]]
    if order.size and np.median(boxes[order, 2:]) > _LARGEST_FRACTION:
        boxes = boxes / (seen_size * 2)
    found: list[Document] = []
    while order.size and len(found) < _MOST_FOUND:
        best, order = order[0], order[1:]
        index = int(classes[best])
        label = labels[index] if 0 <= index < len(labels) else None
        sides = dict(zip(_SIDES, boxes[best].tolist(), strict=True))
        found.append({"index": index, "label": label, "score": scores[best].item(), **sides})
        if overlap:
            is_apart = _overlaps(boxes[best], boxes[order]) <= _MOST_OVERLAP
            order = order[is_apart | (classes[order] != index)]
    return found


def _overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(min=0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-12))

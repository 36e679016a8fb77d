"""List the objects that a detector finds in an image.

Detectors share no output format. Four are recognized: DETR's queries, TensorFlow's and
torchvision's lists, boxes with a row of scores each, and YOLO's grid. The last two still need
non-maximum suppression, which is done here for each class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from .._card import ASSUMED, Fact, ModelCard, Role
from .._card.facts import METADATA
from .._card.scores import sigmoid, softmax
from .._inputs.inputs import SeenImage
from .._writing.text import Document
from ..runtime.network import Array, InputError, ModelError
from ..runtime.network.model import BoxForm
from .task import Answer, Run, Task, label_of

_SIDES = ("left", "top", "right", "bottom")
_MOST_OVERLAP = 0.45
_MOST_FOUND = 300
_CLEAR_SCORE = 0.75
# Boxes that go further than this are in pixels, and not in fractions of the picture.
_LARGEST_FRACTION = 2


class Box(NamedTuple):
    """A box is one object. Each side is a fraction of the image's width or height."""

    id: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


@dataclass(eq=False)
class Boxes(Answer):
    """This answer has the `boxes`, best first. `size` is the image's width and height in pixels."""

    boxes: list[Box]
    size: tuple[int, int]
    _labels: Sequence[str] = field(default=(), repr=False)
    # These are the same boxes in the order of the JSON, which for DETR is the model's own.
    _listed: Sequence[Box] = field(default=(), repr=False)

    def to_json(self) -> list[Document]:
        keys = "xmin", "ymin", "xmax", "ymax"
        pixels = (np.multiply(box[3:], self.size * 2).astype(int).tolist() for box in self._listed)
        return [
            {"score": box.score, "label": box.label, "box": dict(zip(keys, sides, strict=True))}
            for box, sides in zip(self._listed, pixels, strict=True)
        ]

    def __str__(self) -> str:
        named = (f"{box.label if self._labels else box.id} ({box.score:.2f})" for box in self.boxes)
        return ", ".join(named) or "No box reaches --min-score."

    def table_rows(self) -> list[Document]:
        rows = self.report_keys()["detections"]
        return [
            {k.title(): x for k, x in row.items() if k != "label" or self._labels} for row in rows
        ]

    def report_keys(self) -> Document:
        found = [
            {
                "index": box.id,
                "label": box.label if 0 <= box.id < len(self._labels) else None,
                "score": box.score,
                **dict(zip(_SIDES, box[3:], strict=True)),
            }
            for box in self.boxes
        ]
        return {"detections": found}

    def change_in(self, tested: Self) -> str | None:
        for ours, theirs, verb in ((self, tested, "lost"), (tested, self, "new")):
            for box in (box for box in ours.boxes if box.score > _CLEAR_SCORE):
                alike = np.reshape([x[3:] for x in theirs.boxes if x.id == box.id], (-1, 4))
                if not (_overlaps(np.array(box[3:]), alike) > _MOST_OVERLAP).any():
                    return f"a box of {box.label} ({box.score:.2f}) is {verb}"
        return None


class _Candidates(NamedTuple):
    # Each row is left, top, right and bottom.
    boxes: Array
    classes: Array
    scores: Array
    # This is true if the model has left non-maximum suppression to its user.
    overlap: bool = False
    # This is None where only the boxes' own sizes tell.
    in_pixels: bool | None = None


class DetectionTask(Task):
    name = "boxes"
    order = 40
    takes = ("image",)
    needs = "decoded boxes with their scores"

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        offers = (name for name in card.outputs if card.labels(name))
        self._names = next((self._labels(name, None) for name in offers), [])
        stated = (output.metadata.min_score for output in card.outputs.values())
        least = [(card.flags.min_score, "--min-score"), *((one, METADATA) for one in stated)]
        self._least, source = next(((x, why) for x, why in least if x is not None), (0.5, ASSUMED))
        self.facts.append(Fact(None, "least score", f"{self._least:g}", source))
        for name, output in card.outputs.items():
            if form := output.metadata.boxes:
                if sorted(form.order) != [0, 1, 2, 3]:
                    raise ModelError(f"the metadata gives '{name}' the box order {form.order}")
                order = f"{form.kind}, at {', '.join(map(str, form.order))}"
                self.facts.append(Fact(name, "boxes", order, METADATA))
            if card.calibrator(name):
                self.facts.append(Fact(name, "scores", "calibration", METADATA))

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        shapes = [output.shape for output in card.outputs.values()]
        lists = [shape for shape in shapes if len(shape) in (2, 3) and shape[-1] == 4]
        has_scores = any(
            other is not boxes and other[len(boxes) - 2 :][:1] in (boxes[-2:-1], (None,))
            for boxes in lists
            for other in shapes
        )
        rows, columns = (
            (0, 0, *shapes[0])[-2:] if len(shapes) == 1 and len(shapes[0]) <= 3 else (0, 0)
        )
        is_grid = rows is not None and 4 < rows < (columns or np.inf) / 8
        is_named = card.head == "ObjectDetection" or card.outputs_with(Role.BOXES)
        return cls(card) if is_asked or has_scores or is_grid or is_named else None

    def interpret(self, runs: Sequence[Run]) -> Answer:
        (run,) = runs
        reals = {name: result.real for name, result in run.outputs.items()}
        arrays = {
            name: x[0] if x.ndim > 1 and len(x) == 1 and x.shape != (1, 4) else x
            for name, x in reals.items()
            if x.dtype.kind in "iuf"
        }
        queries = self._from_queries(arrays)
        if (found := queries or self._candidates(arrays, len(reals))) is None:
            if self.is_asked:
                raise InputError(f"the outputs are not {self.needs}")
            return super().interpret(runs)
        assert run.inputs.view
        kept = self._kept(found, run.inputs.view)
        boxes = list(kept.values())
        listed = [kept[at] for at in sorted(kept)] if queries else boxes
        return Boxes(boxes, run.inputs.view.picture.image.size, self._names, listed)

    def _candidates(self, arrays: Mapping[str, Array], outputs: int) -> _Candidates | None:
        if outputs == len(arrays) == 1:
            return _from_grid(*arrays.values())
        for name, boxes in arrays.items():
            if boxes.ndim == 2 and boxes.shape[1] == 4 and name in self.card.outputs:
                others = {key: array for key, array in arrays.items() if key != name}
                form = self.card.outputs[name].metadata.boxes
                if found := self._from_lists(boxes, form, others) or self._from_table(
                    boxes, form, others
                ):
                    return found._replace(in_pixels=form.in_pixels if form else None)
        return None

    def _from_queries(self, arrays: Mapping[str, Array]) -> _Candidates | None:
        """Read DETR's outputs, which are a centre, a size and logits for each query."""
        card = self.card
        boxes, logits = (card.outputs_with(role) for role in (Role.BOXES, Role.LOGITS))
        if not (
            boxes and logits and (card.head == "ObjectDetection" or boxes[0].ending == "sigmoid")
        ):
            return None
        rows, values = arrays[boxes[0].name], arrays[logits[0].name].astype(np.float64)
        if values.ndim != 2 or rows.shape != (len(values), 4):
            return None
        corners = _corners(rows, BoxForm("centre and size", (0, 1, 2, 3), False))
        if len(self._names) == values.shape[1]:  # DETR's successors have a sigmoid for each class.
            queries, classes = np.indices(values.shape).reshape(2, -1)
            return _Candidates(corners[queries], classes, sigmoid(values).ravel(), in_pixels=False)
        objects = softmax(values)[:, :-1]  # The last class is "no object".
        return _Candidates(corners, objects.argmax(1), objects.max(1), in_pixels=False)

    def _from_lists(
        self, boxes: Array, form: BoxForm | None, others: dict[str, Array]
    ) -> _Candidates | None:
        """Read TensorFlow's or torchvision's boxes, classes and scores, and perhaps a count."""
        card = self.card
        scored = [output.name for output in card.outputs_with(Role.SCORES)]
        names = [name for name, array in others.items() if array.shape == (len(boxes),)]
        # Where the values could be either, a name decides, and then the usual order.
        names.sort(key=scored.__contains__)
        whole = [name for name in names if (others[name] == np.rint(others[name])).all()]
        scoring = [
            name
            for name in names
            if name not in whole[:1] and (card.calibrator(name) or _are_scores(others[name]))
        ]
        if not whole or not scoring:
            return None
        counts = [one for name, one in others.items() if one.size == 1 and name not in names]
        if form is None and (counts or card.model.format == "tflite"):
            form = BoxForm("corners", (1, 0, 3, 2), False)
        classes, scores = others[whole[0]], others[scoring[0]]
        if calibrator := card.calibrator(scoring[0]):
            scores = calibrator(scores, classes)
        valid = np.arange(len(boxes)) < (counts[0].item() if counts else len(boxes))
        return _Candidates(_corners(boxes, form)[valid], classes[valid], scores[valid])

    def _from_table(
        self, boxes: Array, form: BoxForm | None, others: dict[str, Array]
    ) -> _Candidates | None:
        """Read a row of scores for each box. Rows that sum to 1 begin with the background."""
        corners = _corners(boxes, form)
        are_corners = corners.size and np.mean(corners[:, 2:] >= corners[:, :2]) > 0.99
        for name, given in others.items() if are_corners else ():
            if given.ndim == 2 and len(given) == len(boxes) and given.size and _are_scores(given):
                skipped = int(given.shape[1] > 1 and np.allclose(given.sum(axis=1), 1, atol=0.02))
                calibrator = self.card.calibrator(name)
                objects = (calibrator(given) if calibrator else given)[:, skipped:]
                return _Candidates(corners, objects.argmax(1) + skipped, objects.max(1), True)
        return None

    def _kept(self, found: _Candidates, view: SeenImage) -> dict[int, Box]:
        """Return the boxes that count, best first, by their indices among the candidates."""
        boxes, classes, scores, overlap, in_pixels = found
        finite = np.isfinite(boxes).all(axis=1) & np.isfinite(classes)
        order = np.argsort(-scores, kind="stable")
        order = order[(finite & (scores >= self._least))[order]]
        if in_pixels is None:
            in_pixels = bool(order.size and np.median(boxes[order, 2:]) > _LARGEST_FRACTION)
        # The model may have seen only the middle of the picture.
        corner, extent = view.region[:2], np.subtract(view.region[2:], view.region[:2])
        boxes = boxes / (view.size * 2 if in_pixels else 1) * np.tile(extent, 2) + corner * 2
        kept: dict[int, Box] = {}
        while order.size and len(kept) < _MOST_FOUND:
            best, order = int(order[0]), order[1:]
            index = int(classes[best])
            label = label_of(self._names, index)
            kept[best] = Box(index, label, scores[best].item(), *boxes[best].tolist())
            if overlap:
                is_apart = _overlaps(boxes[best], boxes[order]) <= _MOST_OVERLAP
                order = order[is_apart | (classes[order] != index)]
        return kept


def _from_grid(grid: Array) -> _Candidates | None:
    """Read Ultralytics' YOLO output: a column of centre, size and scores for each anchor."""
    if grid.ndim != 2 or not 4 < len(grid) < grid.shape[1] / 8 or not _are_scores(grid[4:]):
        return None
    if not (grid[2:4] > 0).all() or np.allclose(grid.sum(axis=1), 1, atol=0.02):  # It is a softmax.
        return None
    corners = _corners(grid[:4].T, BoxForm("centre and size", (0, 1, 2, 3), False))
    return _Candidates(corners, grid[4:].argmax(axis=0), grid[4:].max(axis=0), True)


def _corners(boxes: Array, form: BoxForm | None) -> Array:
    if form is None:
        return boxes
    points, sizes = np.hsplit(boxes[:, list(form.order)], 2)
    if form.kind == "corners":
        return np.hstack([points, sizes])
    if form.kind == "corner and size":
        return np.hstack([points, points + sizes])
    return np.hstack([points - sizes / 2, points + sizes / 2])


def _are_scores(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(((array >= 0) & (array <= 1)).all())


def _overlaps(box: Array, boxes: Array) -> Array:
    """Return the intersection over union of one box with each of several."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(min=0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-12))

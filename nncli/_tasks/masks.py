"""Give each pixel of an image its class, which is semantic segmentation.

The scores stay at the model's resolution. They are scaled up to the image only if the pixels'
classes are asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._card import ModelCard, Output, Role
from .._card.scores import sigmoid
from .._writing.text import Document
from ..runtime.network import Array, InputError
from .task import Answer, Run, Task, label_of

_SMALLEST_MASK = 4
_MOST_CLASSES = 2**16
_MOST_DISTORTION = 0.2
_MOST_CHANGED = 0.1


class MaskClass(NamedTuple):
    """This is one class of a mask, with its `share` of the pixels that the model saw."""

    id: int
    label: str
    share: float


@dataclass(eq=False)
class Mask(Answer):
    """This answer has the `segments`, largest first. `size` is the image's width and height."""

    segments: list[MaskClass]
    size: tuple[int, int]
    # These are each segment's scores at the model's resolution, and the part that they cover.
    _planes: Array = field(repr=False)
    _region: tuple[float, ...] = field(repr=False)
    _labels: Sequence[str] = field(repr=False)

    @cached_property
    def classes(self) -> Array:
        """Return each pixel's class as [height, width], with -1 where the image was cropped."""
        from PIL import Image

        left, top, right, bottom = np.rint(np.multiply(self._region, self.size * 2)).astype(int)
        size = max(1, int(right - left)), max(1, int(bottom - top))
        best, seen = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.int32)
        for segment, plane in zip(self.segments, self._planes, strict=True):
            scores = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
            seen[scores > best], best = segment.id, np.maximum(best, scores)
        whole = Image.new("I", self.size, -1)
        whole.paste(Image.fromarray(seen), (int(left), int(top)))
        return np.array(whole)

    def to_json(self) -> list[Document]:
        return [{"score": None, "label": one.label, "share": one.share} for one in self.segments]

    def __str__(self) -> str:
        return ", ".join(
            f"{x.label if self._labels else x.id} ({x.share:.0%})" for x in self.segments
        )

    def table_rows(self) -> list[Document]:
        return [
            {"Index": one.id}
            | ({"Label": one.label} if self._labels else {})
            | {"Share": one.share}
            for one in self.segments
        ]

    def report_keys(self) -> Document:
        found = [
            {
                "index": x.id,
                "label": x.label if x.id < len(self._labels) else None,
                "share": x.share,
            }
            for x in self.segments
        ]
        return {"segments": found}

    def change_in(self, tested: Self) -> str | None:
        share = np.mean(self.classes != tested.classes)
        return f"{share:.0%} of the pixels change their class" if share > _MOST_CHANGED else None


class Segmentation(Task):
    name = "mask"
    order = 50
    takes = ("image",)
    needs = "an output with a class, or with scores of classes, for each pixel"

    def __init__(self, card: ModelCard, outputs: list[Output]) -> None:
        super().__init__(card)
        names = self._labels(outputs[0].name, None)
        self._outputs, self._names = outputs, ["background", *names] if len(names) == 1 else names

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        planar = [one for one in card.outputs.values() if len(one.shape) not in (1, 2) or is_asked]
        found = [one for one in planar if is_asked or _is_evident(card, one)]
        return cls(card, found) if found else None

    def interpret(self, runs: Sequence[Run]) -> Answer:
        ((_, inputs, results, _),) = runs
        assert inputs.view
        for output in (one for one in self._outputs if one.name in results):
            planes = _planes_of(results[output.name].real, inputs.view.size)
            if planes is None or (found := self._classes(planes, output)) is None:
                continue
            classes, scores = found
            counts = np.bincount(classes.ravel())
            present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
            segments = [
                MaskClass(at, label_of(self._names, at), counts[at].item() / classes.size)
                for at in present
            ]
            kept = np.array(
                [classes == at for at in present] if scores is None else scores[present]
            )
            view = inputs.view
            return Mask(
                segments, view.picture.image.size, kept.astype(np.float32), view.region, self._names
            )
        if self.is_asked:
            shapes = ", ".join(str(list(one.stored.shape)) for one in results.values())
            raise InputError(
                f"there is nothing to draw: the outputs ({shapes}) are no mask of this image"
            )
        return super().interpret(runs)

    def _classes(self, planes: Array, output: Output) -> tuple[Array, Array | None] | None:
        """Return each pixel's class, and the scores of the classes if the model gives any."""
        if len(planes) > 1:
            return planes.argmax(axis=0), planes
        (plane,) = planes
        if plane.dtype.kind != "f":
            is_class = 0 <= plane.min() <= plane.max() < _MOST_CLASSES
            return (plane.astype(np.int64), None) if is_class else None
        is_logits = output.role is Role.LOGITS or plane.min() < -0.01 or plane.max() > 1.01
        scores, least = sigmoid(plane) if is_logits else plane, self.card.flags.min_score
        threshold = np.full_like(scores, 0.5 if least is None else least)
        return (scores >= threshold).astype(np.int64), np.stack([threshold, scores])


def _is_evident(card: ModelCard, output: Output) -> bool:
    """Return whether an output is, by all signs, a mask and not a picture or a map of features."""
    if card.head == "SemanticSegmentation":
        return True
    shape, seen = output.shape[1:], (card.known(str(card.main_input)) or ())[1:]
    sides = [size for size in seen if size not in (1, 3, 4)]
    keeps_size = None not in sides and sides in (list(shape[-2:]), list(shape[:2]))
    if not output.is_real:
        return keeps_size and output.info.dtype.kind in "iu" and (len(shape) == 2 or 1 in shape)
    if len(shape) != 3:
        return False
    counts = [size for size in (shape[0], shape[-1]) if size]
    if any(card.labels(output.name, count) for count in counts):
        return True
    is_scores = output.ending in ("softmax", "log softmax", "sigmoid") or output.role is Role.LOGITS
    is_only = len(card.outputs) == 1
    return (
        bool(counts)
        and min(counts) not in (3, 4)
        and ((is_scores and is_only) or (keeps_size and min(counts) > 1))
    )


def _planes_of(output: Array, seen_size: tuple[int, int]) -> Array | None:
    """Return [classes, height, width], if the output has the proportions of one picture."""
    if output.dtype.kind not in "biuf" or output.ndim < 2 or not output.size:
        return None
    while output.ndim > 3 and len(output) == 1:
        output = output[0]
    if output.ndim > 3:
        return None
    first = output[None] if output.ndim == 2 else output
    width, height = seen_size

    def distortion(planes: Array) -> float:
        """Measure how far the last two axes are from the picture's proportions."""
        return float(abs(np.log(planes.shape[2] * height / (planes.shape[1] * width))))

    planes = min(first, first.transpose(2, 0, 1), key=distortion)
    is_mask = min(planes.shape[1:]) >= _SMALLEST_MASK and distortion(planes) <= _MOST_DISTORTION
    return planes if is_mask else None

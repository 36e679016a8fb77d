"""Compute the figures that a report gives of a tensor, and a classifier's best classes.

They are running totals, so the outputs of many texts need not be kept.
"""

from math import isfinite
from typing import Any

import numpy as np

from .._card import ModelCard
from .._card.scores import ranked
from .._inputs.names import type_name
from .._results import Result, score_rows
from .._writing.text import Document
from ..runtime.network import InputError

_FIRST_VALUES = 8
_LISTED_VALUES = 4


class Summary:
    """A summary has the figures of a tensor's finite real values. Each text adds its rows to it."""

    def __init__(self, name: str, first: Result) -> None:
        self._name, self._info, self._dtype = name, first.info, first.stored.dtype
        self.shape: tuple[int, ...] | None = None
        self._first: list[Any] = []
        self._extremes: list[Any] = []
        self._total, self._finite, self._non_finite = 0.0, 0, 0
        self.top: list[Document] = []

    def add(self, result: Result) -> None:
        real, shape = result.real, self.shape
        if shape is None:
            self.shape = real.shape
        else:
            rows = (*shape, 1)[0] + (*real.shape, 1)[0]
            self.shape = rows, *map(max, shape[1:], real.shape[1:])
        self._first += real.flat[: _FIRST_VALUES - len(self._first)].tolist()
        if real.dtype.kind not in "biuf":
            return
        with np.errstate(all="ignore"):
            finite, total = real, real.sum(dtype=np.float64)
            if not isfinite(total):
                finite = real[np.isfinite(real)]
                total = finite.sum(dtype=np.float64)
        self._total += float(total)
        self._finite += finite.size
        self._non_finite += real.size - finite.size
        if finite.size:
            extremes = [*self._extremes, finite.min().item(), finite.max().item()]
            self._extremes = [min(extremes), max(extremes)]

    def rank(self, result: Result, card: ModelCard, is_only: bool, first_item: int) -> None:
        """Add the best classes of each item, if the output is the only one or has labels."""
        real = result.real
        rows = score_rows(real) if real.dtype.kind == "f" else None
        if rows is None or rows.shape[1] < 2:
            return
        if (labels := card.labels(self._name, rows.shape[1])) is None and not is_only:
            return
        calibrator = card.calibrator(self._name)
        scores = calibrator(rows) if calibrator else rows
        self.top += [
            {
                "item": first_item + item,
                "index": index,
                "label": (labels.names[index] or None) if labels else None,
                "score": scores[item, index].item(),
            }
            for item, order in enumerate(ranked(scores)[:, : card.flags.top].tolist())
            for index in order
        ]

    def describe(self) -> Document:
        quantization, (least, most) = self._info.quantization, self._extremes or (None, None)
        return {
            "name": self._name,
            "dtype": type_name(self._dtype),
            "shape": self.shape,
            "quantization": quantization
            and {"scale": quantization.scale, "zero_point": quantization.zero_point},
            "first": self._first,
            "min": least,
            "max": most,
            "mean": self._total / self._finite if self._finite else None,
            "non_finite": self._non_finite,
            "top": self.top,
        }


def check_labels_fit(card: ModelCard, outputs: dict[str, Result]) -> None:
    """Refuse the user's labels if they are of no use. Those of pixels or tokens are not counted."""
    rows = {
        name: score_rows(one.real) for name, one in outputs.items() if one.real.dtype.kind == "f"
    }
    counts = {name: x.shape[1] for name, x in rows.items() if x is not None and x.shape[1] > 1}
    is_deeper = not counts and any(output.stored.ndim > 2 for output in outputs.values())
    fits = any(x is not None and card.labels(name, x.shape[1]) for name, x in rows.items())
    if card.flags.labels and not (is_deeper or fits):
        listed = " or ".join(map(str, dict.fromkeys(counts.values())))
        found = f"the model scores {listed} classes" if counts else "no output is a row of scores"
        given = (
            "is 1 label" if len(card.flags.labels) == 1 else f"are {len(card.flags.labels)} labels"
        )
        raise InputError(f"there {given}, but {found}")


def in_words(output: Document) -> str:
    first = output["first"]
    if len(first) <= _LISTED_VALUES:
        return ", ".join(map(_value, first)) or "empty"
    parts = [f"{key} {_value(output[key])}" for key in ("min", "max", "mean")]
    if output["min"] is None:
        parts = [*map(_value, first[:_LISTED_VALUES]), "..."]
    if output["non_finite"]:
        parts.append(f"{output['non_finite']} not finite")
    return ", ".join(parts)


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | complex) else repr(value)

"""The report of a run: a summary of each output, and a classifier's best classes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs.names import type_name
from .._writing.terminal import note
from .._writing.text import Document
from ..runtime.network import Array, InputError, TensorInfo
from .results import Result

if TYPE_CHECKING:
    from .._writing.tables import Page

_FIRST_VALUES = 8
_LISTED_VALUES = 4
_SHOWN_ITEMS = 4
_BACKGROUND = ("", "background", "__background__", "dummy")


def describe(
    results: Mapping[str, Result],
    labels_of: Callable[[str], list[str]] | None = None,
    top: int = 0,
    say: Callable[[str], None] = note,
) -> list[Document]:
    """Without `labels_of`, no result is read as the scores of classes."""
    summaries = []
    for name, result in results.items():
        real = result.real
        summaries.append(_summary(name, result.stored, real, result.info))
        if labels_of and (scores := scores_of(real)) is not None:
            names = fitted_labels(labels_of(name), scores.shape[1], say)
            if names or len(results) == 1:
                summaries[-1]["top"] = _best(scores, names, top)
    return summaries


def check_labels_fit(labels: list[str], outputs: Mapping[str, Result]) -> None:
    """Refuse the user's labels if they are of no use. Those of a mask are used in drawing it."""
    rows = [scores_of(output.real) for output in outputs.values()]
    counts = dict.fromkeys(row.shape[1] for row in rows if row is not None)
    is_mask = not counts and any(output.stored.ndim > 2 for output in outputs.values())
    if not is_mask and not any(fitted_labels(labels, count, lambda _: None) for count in counts):
        listed = " or ".join(map(str, counts))
        found = f"the model scores {listed} classes" if counts else "no output is a row of scores"
        given = "is 1 label" if len(labels) == 1 else f"are {len(labels)} labels"
        raise InputError(f"there {given}, but {found}")


def _summary(name: str, stored: Array, real: Array, info: TensorInfo) -> Document:
    """The figures are of the finite real values."""
    quantization = info.quantization
    summary: Document = {
        "name": name,
        "dtype": type_name(stored.dtype),
        "shape": stored.shape,
        "quantization": quantization
        and {"scale": quantization.scale, "zero_point": quantization.zero_point},
        "first": real.flat[:_FIRST_VALUES].tolist(),
        "min": None,
        "max": None,
        "mean": None,
        "non_finite": 0,
        "top": [],
    }
    if real.dtype.kind in "biuf":
        finite = real[np.isfinite(real)]
        summary["non_finite"] = real.size - finite.size
        if finite.size:
            with np.errstate(over="ignore"):
                mean = finite.mean(dtype=np.float64)
            summary.update(min=finite.min().item(), max=finite.max().item(), mean=mean.item())
    return summary


def scores_of(real: Array) -> Array | None:
    """[items, classes], if the output can be read so. Axes of size 1 do not count."""
    if real.dtype.kind != "f" or real.size < 2:
        return None
    sizes = real.shape[1:] or real.shape
    if sum(size > 1 for size in sizes) != 1:
        return None
    return real.reshape(-1, max(sizes))


def fitted_labels(labels: list[str], classes: int, say: Callable[[str], None]) -> list[str]:
    """A name for each class, or none. ImageNet's come with and without a background class."""
    if len(labels) == classes + 1 and labels[0].lower() in _BACKGROUND:
        if labels[0]:
            say(f"The model has no class for the first label, '{labels[0]}', so it is skipped.")
        return labels[1:]
    if (len(labels), classes) == (1000, 1001):
        say("There are 1000 labels for 1001 classes, so class 0 is taken as the background.")
        return ["background", *labels]
    return labels if len(labels) == classes else []


def _best(scores: Array, labels: list[str], top: int) -> list[Document]:
    """Of equal scores the lowest index comes first, and NaN comes last."""
    return [
        {
            "item": item,
            "index": index,
            "label": (labels[index] or None) if labels else None,
            "score": scores[item, index].item(),
        }
        for item, order in enumerate(np.argsort(-scores, kind="stable")[:, :top].tolist())
        for index in order
    ]


def show(run: Document) -> None:
    from .._writing.tables import Column, Page

    page = Page()
    for heading, key in (("Tensor", "tensors"), ("Output", "outputs")):
        if run[key]:
            columns = {"Type": Column.WORD, "Shape": Column.WORD, "Values": Column.PROSE}
            rows = [(x["name"], x["dtype"], list(x["shape"]), in_words(x)) for x in run[key]]
            page.table({heading: Column.NAME, **columns}, rows)
    if len(run.get("texts", ())) > 1:
        from . import texts

        texts.show(page, run)
    else:
        _show_best(page, run["outputs"])
    for found in filter(None, (run["detections"], run["segments"])):
        keys = [key for key in found[0] if key != "label" or any(one[key] for one in found)]
        page.table(
            {key.title(): Column.PROSE if key == "label" else Column.NUMBER for key in keys},
            [[_cell(one[key]) for key in keys] for one in found],
        )
    if run["detections"] == []:
        page.lines("No box reaches --min-score.")
    if run["checks"]:
        page.lines(*map(check_in_words, run["checks"]))


def check_in_words(check: Document) -> str:
    return f"{'Passed' if check['passed'] else 'Failed'}: {check['message']}."


def _cell(value: Any) -> Any:
    return f"{value:.3f}" if isinstance(value, float) else "" if value is None else value


def _show_best(page: "Page", outputs: list[Document]) -> None:
    from .._writing.tables import Column

    for output in outputs:
        best = output["top"]
        if not best:
            continue
        items = best[-1]["item"] + 1
        columns = {"Item": Column.NUMBER} if items > 1 else {}
        columns |= {"Index": Column.NUMBER, "Score": Column.NUMBER}
        if any(entry["label"] for entry in best):
            columns["Label"] = Column.PROSE
        if len(outputs) > 1:
            page.lines(f"Best classes of '{output['name']}':")
        cells = [
            entry | {"score": _score(entry["score"]), "label": entry["label"] or ""}
            for entry in best
            if entry["item"] < _SHOWN_ITEMS
        ]
        page.table(columns, [[row[heading.lower()] for heading in columns] for row in cells])
        if items > _SHOWN_ITEMS:
            page.lines(f"The first {_SHOWN_ITEMS} of {items} items; --format json has them all.")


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


def _score(score: float) -> str:
    return f"{score:.4f}" if abs(score) < 1e6 else f"{score:.4g}"

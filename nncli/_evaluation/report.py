"""Report an evaluation: accuracy, confusions, size and latency, and where the models differ."""

from collections.abc import Sequence
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np

from .._outputs.checks import check_in_words, verdict_of
from .._writing.text import Document, byte_size, counted
from .classifier import Classifier
from .evaluation import Evaluation

if TYPE_CHECKING:
    from .._writing.tables import Page

_Z_95 = 1.959964
_MOST_CONFUSIONS, _SHOWN_CONFUSIONS, _SHOWN_ITEMS = 100, 5, 20


def describe(evaluation: Evaluation, least: float | None) -> Document:
    models = list(map(_model, evaluation.classifiers))
    return {
        "items": evaluation.classifiers[0].counts.items.total(),
        "classes": len(models[0]["classes"]),
        "models": models,
        "differences": evaluation.differences,
        "errors": evaluation.errors,
        "checks": [] if least is None else [_check(model, least) for model in models],
    }


def _model(classifier: Classifier) -> Document:
    counts, total = classifier.counts, classifier.counts.items.total()
    times = counts.times_ms[1:] or counts.times_ms  # The first run also plans.
    median, slow = np.percentile(times, [50, 90]).tolist()
    return {
        "model": classifier.name,
        "top1": _share(counts.right.total(), total),
        "top5": _share(counts.in_top, total),
        "file_bytes": classifier.size,
        "latency_ms": {"median": median, "p90": slow},
        "classes": [
            {"label": label, "items": items, "correct": counts.right[label]}
            for label, items in counts.items.items()
        ],
        "confusions": [
            {"label": label, "predicted": guess, "count": count, "items": counts.items[label]}
            for (label, guess), count in counts.confused.most_common(_MOST_CONFUSIONS)
        ],
    }


def _share(correct: int, total: int) -> Document:
    """Return an accuracy with Wilson's 95% interval, which holds for few items and near 0 or 1."""
    middle = (correct + _Z_95**2 / 2) / (total + _Z_95**2)
    reach = _Z_95 * sqrt(correct * (1 - correct / total) + _Z_95**2 / 4) / (total + _Z_95**2)
    accuracy = correct / total
    interval = max(0, min(accuracy, middle - reach)), min(1, max(accuracy, middle + reach))
    return {"correct": correct, "accuracy": accuracy, "interval": interval}


def _check(model: Document, least: float) -> Document:
    accuracy = model["top1"]["accuracy"]
    message = f"'{model['model']}' is right on {accuracy:.2%}, and --min-accuracy is {least:.2%}"
    return verdict_of("min-accuracy", accuracy >= least, message, model=model["model"])


def show(report: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    page, models = Page(), report["models"]
    numbers = dict.fromkeys(
        ["Top-1", "95% interval", "Top-5", "Size", "Median ms"], ColumnKind.NUMBER
    )
    page.table({"Model": ColumnKind.NAME, **numbers}, map(_cells, models))
    classes = f"{report['classes']} {'class' if report['classes'] == 1 else 'classes'}"
    page.lines(f"On {counted(report['items'], 'item')} of {classes}.")
    for model in filter(lambda model: model["confusions"], models):
        page.lines("Most confused" + f" by '{model['model']}'" * (len(models) > 1) + ":")
        page.table(
            {"Class": ColumnKind.PROSE, "Taken for": ColumnKind.PROSE, "Items": ColumnKind.NUMBER},
            [
                [one["label"], one["predicted"], f"{one['count']} of {one['items']}"]
                for one in model["confusions"][:_SHOWN_CONFUSIONS]
            ],
        )
    if len(models) > 1:
        count = len(report["differences"])
        page.lines(f"The models differ on {counted(count, 'item')}{':' if count else '.'}")
        headings = [f"Model {at}" for at in range(1, len(models) + 1)]
        rows = [
            [one["item"], one["label"], *(_guess(guess) for guess in one["predictions"])]
            for one in report["differences"]
        ]
        _show_items(page, ["Class", *headings], rows)
    if errors := report["errors"]:
        page.lines(f"Left out, for an error: {counted(len(errors), 'item')}.")
        _show_items(page, ["Error"], [[one["item"], one["error"]] for one in errors])
    if report["checks"]:
        page.lines(*map(check_in_words, report["checks"]))


def _cells(model: Document) -> list[str]:
    low, high = model["top1"]["interval"]
    top1, top5 = (f"{model[key]['accuracy']:.1%}" for key in ("top1", "top5"))
    cost = byte_size(model["file_bytes"]), f"{model['latency_ms']['median']:.3g}"
    return [model["model"], top1, f"{low:.1%} to {high:.1%}", top5, *cost]


def _guess(prediction: Document) -> str:
    return f"{prediction['label']} ({prediction['score']:.2f})"


def _show_items(page: "Page", headings: list[str], rows: Sequence[Sequence[str]]) -> None:
    from .._writing.tables import ColumnKind

    if rows:
        page.table(
            {"Item": ColumnKind.NAME} | dict.fromkeys(headings, ColumnKind.PROSE),
            rows[:_SHOWN_ITEMS],
        )
    if len(rows) > _SHOWN_ITEMS:
        page.lines(f"The first {_SHOWN_ITEMS} of {len(rows)}; --format json has them all.")

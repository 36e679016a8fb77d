"""The report of a folder: a row for each file."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._writing.text import Document, csv_text, json_line

# A row holds all the values of an output up to this size, as of an embedding.
MOST_VALUES = 4096


def with_progress(items: Sequence[Path]) -> Iterator[Path]:
    """The bar shows only on a terminal, and leaves no trace."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns,
        console=Console(stderr=True, markup=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    ) as progress:
        yield from progress.track(items, description="Running")


def as_text(rows: Iterable[Document], form: str) -> str:
    return "".join(map(json_line, rows)) if form == "jsonl" else csv_text(list(map(_cells, rows)))


def _cells(row: Document) -> Document:
    cells = {key: row[key] for key in ("file", "error", "time_ms")}
    if row["checks"]:
        cells["passed"] = all(check["passed"] for check in row["checks"])
    if row["detections"] is not None:
        best = row["detections"][0] if row["detections"] else {}
        return {**cells, "detections": len(row["detections"]), **best}
    for output in (*row["outputs"], *row["tensors"]):
        name, values = output["name"], output.get("values")
        if output["top"]:
            cells |= {f"{name}.{key}": output["top"][0][key] for key in ("index", "label", "score")}
        if any(entry["label"] for entry in output["top"]):
            continue
        if values is None:
            cells |= {f"{name}.{key}": output[key] for key in ("min", "max", "mean")}
        else:
            cells |= {f"{name}[{index}]": value for index, value in enumerate(values.flat)}
    return cells


def show(rows: Sequence[Document]) -> None:
    from .._writing.tables import Column, Page

    columns = {"File": Column.NAME, "ms": Column.NUMBER, "Result": Column.PROSE}
    times = ["" if row["error"] else f"{row['time_ms']:.2f}" for row in rows]
    Page().table(
        columns, [(row["file"], ms, _summary(row)) for row, ms in zip(rows, times, strict=True)]
    )


def _summary(row: Document) -> str:
    from .report import in_words

    if row["error"]:
        return f"Error: {row['error']}"
    if failed := [check["message"] for check in row["checks"] if not check["passed"]]:
        return f"Failed: {'; '.join(failed)}"
    found = row["detections"]
    if found is None:
        found = [output["top"][0] for output in row["outputs"] if output["top"]]
        if not found:
            return "; ".join(map(in_words, row["outputs"]))
    named = (f"{one['label'] or one['index']} ({one['score']:.2f})" for one in found)
    return ", ".join(named) or "nothing found"

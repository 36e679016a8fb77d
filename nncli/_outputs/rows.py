"""A row for each file of a folder, each window of a sound, or each text."""

from collections.abc import Mapping

from .._writing.text import Document, json_line
from .report import in_words
from .results import Result

# A row holds all the values of an output up to this size, as of an embedding.
MOST_VALUES = 4096
_BOX_KEYS = "index", "label", "score", "left", "top", "right", "bottom"


def row_of(
    file: str | None,
    document: Document,
    outputs: Mapping[str, Result],
    dumped: Mapping[str, Result],
) -> Document:
    return {
        "file": file,
        "error": None,
        **document,
        "outputs": _with_values(document["outputs"], outputs),
        "tensors": _with_values(document["tensors"], dumped),
    }


def _with_values(summaries: list[Document], results: Mapping[str, Result]) -> list[Document]:
    return [
        {**summary, "values": result.real if result.stored.size <= MOST_VALUES else None}
        for summary, result in zip(summaries, results.values(), strict=True)
    ]


def failed_row(file: str, cause: str) -> Document:
    row: Document = {"file": file, "error": cause, "time_ms": None, "inputs": [], "outputs": []}
    return row | {"tensors": [], "detections": None, "segments": None, "checks": []}


def cells_of(row: Document) -> Document:
    """For CSV."""
    cells = {key: row[key] for key in ("file", "error", "time_ms")}
    cells |= {key: row[key] for key in ("start", "end", "text") if key in row}
    if row["checks"]:
        cells["passed"] = all(check["passed"] for check in row["checks"])
    if (boxes := row["detections"]) is not None:
        best = boxes[0] if boxes else dict.fromkeys(_BOX_KEYS)
        return {**cells, "detections": len(boxes), **best, "boxes": json_line(boxes).rstrip()}
    for output in (*row["outputs"], *row["tensors"]):
        cells |= output_cells(output)
    return cells


def output_cells(output: Document) -> Document:
    name, values, top = output["name"], output.get("values"), output["top"]
    cells = {f"{name}.{key}": top[0][key] for key in ("index", "label", "score") if top}
    if any(entry["label"] for entry in top):
        return cells
    if values is None:
        return cells | {f"{name}.{key}": output[key] for key in ("min", "max", "mean")}
    return cells | {f"{name}[{index}]": value for index, value in enumerate(values.flat)}


def in_one_line(row: Document) -> str:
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

"""Flatten a report's row into CSV cells, both to write them and to check them with --expect."""

from .._writing.text import Document, json_line
from .report import Report

_BOX_KEYS = "index", "label", "score", "left", "top", "right", "bottom"
# A row with any of these is of one part of a file.
PART_MARKS = frozenset({"frame", "start", "text"})
_PART_KEYS = "frame", "start", "end", "text", "pair"


def is_answer_alone(report: Report) -> bool:
    """Return whether a reader wants only the answer, and not the outputs that it comes from."""
    answer = report.answer
    return answer is not None and not answer.has_scores and bool(answer.csv_cells())


def cells_of(report: Report, row: Document) -> Document:
    """Flatten a report's row, which the caller has built with `Report.row`, into CSV cells."""
    answer = report.answer
    cells = {key: row[key] for key in ("file", "error", "time_ms", *_PART_KEYS) if key in row}
    if row["checks"]:
        cells["passed"] = report.has_passed
    if (boxes := row["detections"]) is not None:
        best = boxes[0] if boxes else dict.fromkeys(_BOX_KEYS)
        return {**cells, "detections": len(boxes), **best, "boxes": json_line(boxes).rstrip()}
    for output in (*row["outputs"] * (not is_answer_alone(report)), *row["tensors"]):
        cells |= output_cells(output)
    # An output that is itself named "answer" keeps its columns.
    return cells | ({} if answer is None else answer.csv_cells()) | cells


def output_cells(output: Document, with_values: bool = False) -> Document:
    name, values, top = output["name"], output.get("values"), output["top"]
    cells = {f"{name}.{key}": top[0][key] for key in ("index", "label", "score") if top}
    if any(entry["label"] for entry in top) and not with_values:
        return cells
    if values is None:
        return cells | {f"{name}.{key}": output[key] for key in ("min", "max", "mean")}
    return cells | {f"{name}[{index}]": value for index, value in enumerate(values.flat)}

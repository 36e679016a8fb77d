"""Format documents as JSON and CSV, and numbers for people to read.

The JSON is strict, without NaN literals, and no CSV cell can start a formula in a spreadsheet.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from math import isfinite
from typing import Any, TypeAlias

import numpy as np

from .terminal import emit, plain

Document: TypeAlias = dict[str, Any]

# Where the decimal mark is a comma, a spreadsheet starts a cell at each semicolon too.
_FORMULA = r'(^|;)(?=[ "]*+[-+=@\uff0d\uff0b\uff1d\uff20])'


def json_text(document: Any) -> str:
    return json.dumps(_jsonable(document), indent=2, allow_nan=False)


def print_json(document: Document) -> None:
    emit(json_text(document) + "\n")


def print_report(document: Document, form: str, show: Callable[[Document], None]) -> None:
    (print_json if form == "json" else show)(document)


def json_line(document: Any) -> str:
    try:
        return json.dumps(document, allow_nan=False, default=_jsonable_leaf) + "\n"
    except ValueError:  # Only a document with a NaN or an infinity needs the slow way.
        return json.dumps(_jsonable(document), allow_nan=False) + "\n"


def csv_text(rows: Sequence[Document]) -> str:
    """Format rows as CSV, with a column for every key."""
    keys = dict.fromkeys(key for row in rows for key in row)
    lines: list[list[Any]] = [list(keys), *(list(map(row.get, keys)) for row in rows)]
    return "".join(csv_line(map(csv_cell, cells)) for cells in lines)


def csv_line(cells: Iterable[Any]) -> str:
    """Format one line of CSV. Each cell that is text must have been through `csv_cell`."""
    import csv

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def csv_cell(value: Any) -> Any:
    """Make a cell safe. Text that a spreadsheet would take for a formula gets a quote."""
    return re.sub(_FORMULA, r"\1'", plain(value)) if isinstance(value, str) else value


def _jsonable_leaf(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _jsonable(value: Any) -> Any:
    """Convert a value for JSON. NaN and infinities become the strings that JavaScript prints."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, float) and not isfinite(value):
        return json.dumps(value)
    return str(value) if isinstance(value, complex | bytes) else value


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def abbreviated(count: int) -> str:
    """Format a count with a prefix, so that 1234567 is 1.23 M."""
    for power, prefix in ((12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if count >= 0.9995 * 10**power:
            return f"{count / 10**power:.3g} {prefix}"
    return str(count)


def byte_size(count: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count} B"

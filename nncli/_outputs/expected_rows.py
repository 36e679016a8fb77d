"""Check a run against the rows that an earlier run saved, in CSV, JSON or JSON lines.

A row holds a small tensor whole, and only some figures of a large one, so each is checked as far as
its row allows. Users keep these files, so rows of earlier versions must stay readable.
"""

import json
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._inputs.json_arrays import json_array
from .._inputs.numbers import as_number
from .._reading import decode, read_bytes
from .._results import Result
from .._tables import Table, find_table
from .._writing.text import Document, csv_cell
from ..runtime.network import InputError
from .checks import compare_tensor, differences, verdict_of
from .report import MOST_VALUES, Report
from .rows import PART_MARKS, cells_of, is_answer_alone, output_cells

_OWN_COLUMNS = {"file", "error", "time_ms"}
# A file has several rows only if each says which part of it is meant.
_ANSWER_COLUMNS = {"answer", "answer.score", "answer.start", "answer.end", "answer.language"}
_NOT_RESULTS = {*_OWN_COLUMNS, *PART_MARKS, "end", "line", "pair", "passed", "boxes"}


def rows_among(files: Sequence[str]) -> dict[str, "ExpectedRows"]:
    return {file: rows for file in files if (rows := _read_rows(Path(file)))}


def _read_rows(path: Path) -> "ExpectedRows | None":
    """Read saved rows, or return None if the file holds something else, such as a tensor."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".json", ".jsonl") or not os.path.isfile(path):
        return None
    text = decode(path, read_bytes(path))
    if suffix == ".csv":
        table = find_table(path, text[: 2**16], _OWN_COLUMNS.issubset)
        return table and ExpectedRows(path, _csv_rows(table._replace(text=text)), is_csv=True)
    if '"time_ms"' not in text:
        return None
    if suffix == ".jsonl":
        lines = enumerate(text.split("\n"), 1)
        rows = (_parsed(f"line {at} of '{path}'", line) for at, line in lines if line.strip())
        return ExpectedRows(path, rows, is_csv=False)
    document = _parsed(f"'{path}'", text)
    if isinstance(document, dict) and isinstance(document.get("rows"), list):
        return ExpectedRows(path, iter(document["rows"]), is_csv=False)
    return None


def _parsed(where: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


def _csv_rows(table: Table) -> Iterator[Document]:
    headings, rows = table.with_headings(strict=True)
    for _, cells in rows:
        yield {key: cell for key, cell in zip(headings, cells, strict=True) if cell}


class _Figures(NamedTuple):
    """These are the new and the saved figures of a result that a row does not hold whole."""

    name: str
    result: Result | None
    got: Document
    wanted: Document


class ExpectedRows:
    def __init__(self, path: Path, rows: Iterator[Any], is_csv: bool) -> None:
        self._path, self._is_csv, self._folder = path, is_csv, ""
        # Each file's rows are kept as text, which takes a fraction of the memory.
        self._rows: dict[str, list[str]] = {}
        self._reached: dict[str, int] = {}
        self.has_texts = False
        for at, row in enumerate(rows, 1):
            if not _is_row(row, is_csv):
                raise InputError(f"row {at} of '{path}' is not as `nncli run` saves a file's row")
            file_rows = self._rows.setdefault(_on_any_system(row["file"]), [])
            if file_rows and PART_MARKS.isdisjoint(row) and not row.get("error"):
                raise InputError(f"'{path}' has several rows for '{row['file']}'")
            file_rows.append(json.dumps(row))
            self.has_texts |= "text" in row

    def _key(self, folder: str, item: Path) -> str:
        key = folder + item.as_posix()
        return _on_any_system(str(csv_cell(key)).strip() if self._is_csv else key)

    def match(self, items: Sequence[Path]) -> None:
        """Expect every saved file among these, whose folder may have had another name."""
        first = next(iter(self._rows), "")
        folders = ["", *(first[: at + 1] for at, sign in enumerate(first) if sign == "/")]
        found = {f: sum(self._key(f, item) in self._rows for item in items) for f in folders}
        self._folder = max(folders, key=found.__getitem__)
        self._reached = dict.fromkeys(self._rows, 0)

    def count_as_checked(self, item: Path, rows: int) -> None:
        """Count the rows of a file that an interrupted run has checked."""
        if (key := self._key(self._folder, item)) in self._rows:
            self._reached[key] = rows

    def shortfall(self) -> str | None:
        """Say which of the saved rows no sample has come for."""
        short = [file for file, count in self._reached.items() if count < len(self._rows[file])]
        if not short:
            return None
        how = "whole" if any(map(self._reached.get, short)) else "at all"
        files = f"{len(short)} of the {len(self._rows)} files in '{self._path}'"
        return f"{files} did not run {how}, such as '{short[0]}'"

    def check(
        self, item: Path, report: Report, atol: float | None, rtol: float | None
    ) -> list[Document]:
        path, key, index = self._path, self._key(self._folder, item), report.sample.index
        if index >= len(self._rows.get(key, ())):
            part = f"part {index + 1} of " * (key in self._rows)
            raise InputError(f"'{path}' has no row for {part}'{item}'")
        self._reached[key] = index + 1
        if (saved := json.loads(self._rows[key][index])).get("error"):
            raise InputError(f"'{path}' has no result for '{item}', but an error: {saved['error']}")
        if self._is_csv:
            return [_check_figures(path, x, atol, rtol) for x in self._csv_figures(report, saved)]
        verdicts, results = [], report.results
        now = {x["name"]: x for x in (*report.document["outputs"], *report.document["tensors"])}
        for output in saved["outputs"] + [x for x in saved["tensors"] if x["name"] in now]:
            name, values = output["name"], output.get("values")
            if name not in now:
                raise InputError(f"'{path}' has an output '{name}', which this model lacks")
            if values is None:
                summaries = _Figures(name, results[name], _summary(now[name]), _summary(output))
                verdicts.append(_check_figures(path, summaries, atol, rtol))
            else:
                array = json_array(f"'{name}' in '{path}'", values)
                verdicts.append(compare_tensor(name, results[name], path, array, atol, rtol))
        if is_answer_alone(report) and "answer" in saved:
            answers = map(_answer_figures, (report.with_answer()["answer"], saved["answer"]))
            verdicts.append(_check_figures(path, _Figures("answer", None, *answers), atol, rtol))
        return verdicts

    def _csv_figures(self, report: Report, saved: Document) -> Iterator[_Figures]:
        row, cells = report.row(), _result_cells(saved)
        left = {key: cell for key, cell in cells.items() if key not in _ANSWER_COLUMNS}
        if is_answer_alone(report) and not left:
            got = _result_cells(cells_of(report, row))
            if isinstance(row["answer"], list):
                listed = _parsed(f"a cell of '{self._path}'", saved.get("answer", "null"))
                got, cells = _answer_figures(row["answer"]), _answer_figures(listed)
            yield _Figures("answer", None, got, cells)
        elif row["detections"] is not None and "detections" in saved:
            boxes = _parsed(f"a cell of '{self._path}'", saved.get("boxes", "null"))
            if isinstance(boxes, list):
                yield _Figures("boxes", None, _box_figures(row["detections"]), _box_figures(boxes))
            else:
                yield _Figures("boxes", None, _result_cells(cells_of(report, row)), left)
        else:
            for at, output in enumerate([*row["outputs"], *row["tensors"]]):
                # The saved row has an output's values if that had no labels when it was saved.
                names = (csv_cell(output["name"] + end) for end in ("[0]", ".min"))
                new_cells = output_cells(output, with_values=any(name in left for name in names))
                got = _result_cells({csv_cell(key): x for key, x in new_cells.items()})
                wanted = {key: left.pop(key) for key in got if key in left}
                wanted |= {key: cells[key] for key in got if key in _ANSWER_COLUMNS & cells.keys()}
                if wanted or at < len(row["outputs"]):
                    yield _Figures(output["name"], report.results[output["name"]], got, wanted)
            if left:
                yield _Figures(next(iter(left)), None, {}, left)


def _answer_figures(answer: Any) -> Document:
    """Flatten an object, or a list of objects."""
    items = answer if isinstance(answer, list) else [answer]
    return {
        f"{at}.{key}": value
        for at, item in enumerate(items, 1)
        for key, value in (item.items() if isinstance(item, dict) else [("value", item)])
    }


def _on_any_system(file: str) -> str:
    """Normalize a path. Windows has another separator, and macOS may split off accents."""
    return unicodedata.normalize("NFC", file.replace("\\", "/"))


def _is_row(row: Any, is_csv: bool) -> bool:
    if not (isinstance(row, dict) and isinstance(row.get("file"), str)):
        return False
    lists = [row.get("outputs"), row.get("tensors")]
    entries = (x for one in lists for x in (one if isinstance(one, list) else [None]))
    are_named = all(isinstance(x, dict) and isinstance(x.get("name"), str) for x in entries)
    return is_csv or (are_named and bool(row.get("error") or lists[0] or row.get("answer")))


def _result_cells(cells: Document) -> Document:
    """Keep the cells that are results. A label is none, since it follows from its index."""
    return {
        key: value
        for key, value in cells.items()
        if value not in (None, "") and key not in _NOT_RESULTS and key.split(".")[-1] != "label"
    }


def _summary(output: Document) -> Document:
    figures = {key: output.get(key) for key in ("min", "max", "mean", "non_finite")}
    for key in ("shape", "first"):
        if isinstance(values := output.get(key), list | tuple):
            figures |= {f"{key}[{at}]": value for at, value in enumerate(values)}
    return _result_cells(figures)


def _box_figures(boxes: list[Any]) -> Document:
    figures = {
        f"box {at}.{key}": value
        for at, box in enumerate(boxes, 1)
        for key, value in (box.items() if isinstance(box, dict) else [("index", box)])
    }
    return _result_cells({"count": len(boxes), **figures})


def _spoiled_by_padding(name: str, result: Result | None) -> set[str]:
    """Return the figures that depend on what fills up a shorter text, which means nothing."""
    if result is None or not result.parts:
        return set()
    indices = np.flatnonzero(result.is_padding.ravel()[:MOST_VALUES]).tolist()
    keys = [f"{row}[{at}]" for at in indices for row in (name, "first")]
    keys += [start + key for start in ("", f"{name}.") for key in ("min", "max", "mean")]
    return set(map(csv_cell, keys))


def _check_figures(
    path: Path, figures: _Figures, atol: float | None, rtol: float | None
) -> Document:
    """Compare figures within the tolerances. Counts and indices, which are ints, must be equal."""
    name, result, got, wanted = figures
    quantization = result.info.quantization if result else None
    step = np.asarray(np.abs(quantization.scale).max()) if quantization else None
    largest, spoiled = 0.0, _spoiled_by_padding(name, result)
    for key in (key for key in got | wanted if key not in spoiled):
        value, expected = got.get(key, "missing"), wanted.get(key, "nothing")
        number = as_number(expected.replace(",", ".")) if isinstance(expected, str) else expected
        if not isinstance(number, int | float) or isinstance(value, str | complex | np.complex64):
            is_wrong = key not in got or str(csv_cell(value)).strip() != str(csv_cell(expected))
        elif isinstance(value, int):
            is_wrong = value != number
        else:
            rounded = np.array(number, type(value) if isinstance(value, np.floating) else None)
            error, failing = differences(np.array(value), rounded, step, atol, rtol)
            is_wrong, largest = bool(failing), max(largest, float(error))
        if is_wrong:
            finding = f"differs from '{path}': {key} is {value!s} where {expected} is expected"
            return verdict_of("expect", False, f"'{name}' {finding}", tensor=name, max_error=None)
    message = f"'{name}' matches the {len(got)} figures of it that '{path}' holds"
    return verdict_of("expect", True, message, tensor=name, max_error=largest)

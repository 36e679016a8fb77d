"""Prints or saves rows as they come, in each of the forms."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Protocol

from .._writing.files import is_stream, writing
from .._writing.terminal import emit, note
from .._writing.text import Document, csv_cell, csv_line, json_line, print_json
from .rows import cells_of, in_one_line
from .timeline import Timeline


class RowWriter(Protocol):
    def add(self, row: Document) -> None: ...

    def finish(self, is_whole: bool) -> None:
        """`is_whole` is false after Ctrl-C."""


class JsonLines:
    def add(self, row: Document) -> None:
        emit(json_line(row))

    def finish(self, is_whole: bool) -> None:
        pass


class JsonDocument:
    def __init__(self, model: str, timeline: Timeline | None) -> None:
        self._model, self._timeline = model, timeline
        self._rows: list[Document] = []

    def add(self, row: Document) -> None:
        self._rows.append(row)
        if self._timeline:
            self._timeline.add(row)

    def finish(self, is_whole: bool) -> None:
        more = {"timeline": self._timeline.stretches()} if self._timeline else {}
        print_json({"model": self._model, "rows": self._rows, **more})


class FileTable:
    def __init__(self) -> None:
        self._lines: list[tuple[str, str, str]] = []

    def add(self, row: Document) -> None:
        time = "" if row["error"] else f"{row['time_ms']:.2f}"
        self._lines.append((row["file"], time, in_one_line(row)))

    def finish(self, is_whole: bool) -> None:
        from .._writing.tables import Column, Page

        columns = {"File": Column.NAME, "ms": Column.NUMBER, "Result": Column.PROSE}
        Page().table(columns, self._lines)


class _Spool:
    """Rows that wait on the disk, since a later one may add a column to the CSV."""

    def __init__(self, form: str) -> None:
        self._form, self.count = form, 0
        self._file = TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - `lines` closes it
        self.keys: dict[str, None] = {}

    def add(self, row: Document) -> None:
        if self._form == "jsonl":
            self._file.write(json_line(row))
        else:
            cells = cells_of(row)
            self.keys |= dict.fromkeys(cells)
            texts = {key: str(csv_cell(x)) for key, x in cells.items() if x is not None}
            self._file.write(json.dumps(texts) + "\n")
        self.count += 1

    def lines(self) -> Iterator[str]:
        with self._file as file:
            file.seek(0)
            if self._form == "jsonl":
                yield from file
            elif self.count:
                yield csv_line(map(csv_cell, self.keys))
                for line in file:
                    yield csv_line(map(json.loads(line).get, self.keys))


class CsvLines:
    """Printed at once from the first row that `is_typical`, since later ones have its columns."""

    def __init__(self, is_typical: Callable[[Document], bool]) -> None:
        self._is_typical, self._spool = is_typical, _Spool("csv")
        self._keys: dict[str, None] | None = None

    def add(self, row: Document) -> None:
        if self._keys is None:
            self._spool.add(row)
            if not row["error"] and self._is_typical(row):
                self.finish(True)
            return
        cells = cells_of(row)
        if cells.keys() - self._keys.keys():
            note(f"Warning: '{row['file']}' needs more columns, so a new heading row comes first.")
            self._keys |= dict.fromkeys(cells)
            emit(csv_line(map(csv_cell, self._keys)))
        emit(csv_line(map(csv_cell, map(cells.get, self._keys))))

    def finish(self, is_whole: bool) -> None:
        if self._keys is None:
            self._keys = self._spool.keys
            for line in self._spool.lines():
                emit(line)


class RowFile(_Spool):
    """An unfinished run leaves the path as it was, and saves its rows beside it."""

    def __init__(self, path: Path, form: str) -> None:
        super().__init__(form)
        self._path = path

    def finish(self, is_whole: bool) -> None:
        path = self._path
        if not (is_whole or self.count):
            return
        if not (is_whole or is_stream(path)):
            path = path.with_stem(f"{path.stem}.partial")
        with writing(path) as file:
            file.writelines(line.encode() for line in self.lines())
        note(f"Saved the {'' if is_whole else 'finished '}rows in '{path}'.")

"""Print or save a run's rows as they come, in each of the formats.

A CSV's first line must name every column, and a later row may add one. So such rows wait in a
temporary file and not in memory.
"""

from collections.abc import Callable
from textwrap import indent

from .._writing.row_files import RowFile, Spool
from .._writing.terminal import emit, note
from .._writing.text import csv_cell, csv_line, json_line, json_text
from .report import Report
from .rows import cells_of
from .timeline import Timeline


class JsonLines:
    def add(self, report: Report) -> None:
        emit(json_line(report.row()))

    def finish(self, is_whole: bool) -> None:
        pass


class JsonDocument:
    """This sink prints one object, whose `rows` go out as they come so that none has to be kept."""

    def __init__(self, model: str, timeline: Timeline | None) -> None:
        self._timeline = timeline
        self._opening = f'{{\n  "model": {json_text(model)},\n  "rows": ['

    def add(self, report: Report) -> None:
        emit(f"{self._opening or ','}\n{indent(json_text(report.row()), '    ')}")
        self._opening = ""
        if self._timeline:
            self._timeline.add(report)

    def finish(self, is_whole: bool) -> None:
        emit(f"{self._opening}\n  ]")
        if self._timeline:
            emit(f',\n  "timeline": {indent(json_text(self._timeline.stretches()), "  ").lstrip()}')
        emit("\n}\n")


class FileTable:
    def __init__(self) -> None:
        self._lines: list[dict[str, object]] = []

    def add(self, report: Report) -> None:
        origin, time = report.origin(), report.document["time_ms"]
        part = [key for key in ("frame", "line", "start") if key in origin][:1]
        line = {key.title(): origin[key] for key in ("file", *part)}
        self._lines.append(line | {"ms": time and f"{time:.2f}", "Result": report.in_one_line()})

    def finish(self, is_whole: bool) -> None:
        from .._writing.tables import ColumnKind, Page

        used = {heading for line in self._lines for heading in line}
        numbers = [heading for heading in ("Frame", "Line", "Start", "ms") if heading in used]
        columns: dict[str, ColumnKind] = {"File": ColumnKind.NAME}
        columns |= dict.fromkeys(numbers, ColumnKind.NUMBER)
        columns["Result"] = ColumnKind.PROSE
        cells = (("" if x is None else x for x in map(line.get, columns)) for line in self._lines)
        Page().table(columns, map(list, cells))


class CsvLines:
    """This sink prints at once from the first row that `is_typical` of the columns to come."""

    def __init__(self, is_typical: Callable[[Report], bool]) -> None:
        self._is_typical, self._spool = is_typical, Spool("csv")
        self._keys: dict[str, None] | None = None

    def add(self, report: Report) -> None:
        if self._keys is None:
            self._spool.add(cells_of(report, report.row()))
            if not report.sample.error and self._is_typical(report):
                self.finish(True)
            return
        cells = cells_of(report, report.row())
        if cells.keys() - self._keys.keys():
            note(
                f"Warning: '{cells['file']}' needs more columns, so a new heading row comes first."
            )
            self._keys |= dict.fromkeys(cells)
            emit(csv_line(map(csv_cell, self._keys)))
        emit(csv_line(map(csv_cell, map(cells.get, self._keys))))

    def finish(self, is_whole: bool) -> None:
        if self._keys is None:
            self._keys = dict.fromkeys(self._spool.keys)
            for line in self._spool.lines():
                emit(line)


class SavedRows:
    def __init__(self, file: RowFile) -> None:
        self._file = file

    def add(self, report: Report) -> None:
        row = report.row()
        self._file.add(cells_of(report, row) if self._file.form == "csv" else row)

    def finish(self, is_whole: bool) -> None:
        self._file.finish(is_whole)

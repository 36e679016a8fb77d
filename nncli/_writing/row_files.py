"""Save rows in a CSV or JSON lines file, so that a run which is cut short can go on later.

Each row is appended to NAME.partial.SUFFIX as it comes, and so outlives even a killed process. A
hidden file beside that has a hash of the job, so that the rows of two jobs are never mixed. A later
row may add a column to a CSV, which then gets a new heading line, and is tidied at the end.
"""

import csv
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from shutil import copymode
from tempfile import TemporaryFile
from typing import IO

from xxhash import xxh3_128_hexdigest

from .._tables import Table
from ..runtime.network import InputError
from .files import check_writable, explaining_writes, is_stream, write_text, writing
from .terminal import note
from .text import Document, counted, csv_cell, csv_line, json_line


class Spool:
    """A spool keeps rows in a file, one on each line. A CSV's rows must be flat."""

    def __init__(self, form: str, file: IO[str] | None = None) -> None:
        self._is_csv, self.count = form == "csv", 0
        self._file = file or TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - `lines` closes it
        self.keys: dict[str, int] = {}
        self._headings: list[str] = []
        self._file.seek(0)
        for headings, _ in _rows_in(self._file, self._is_csv):
            self._headings, self.count = headings, self.count + 1
        # These are the columns of the file's earlier rows that no new row has had yet.
        self._inherited = {heading: at for at, heading in enumerate(self._headings)}

    def add(self, row: Document) -> None:
        self._file.write(self._csv_lines(row) if self._is_csv else json_line(row))
        self._file.flush()
        self.count += 1

    def _csv_lines(self, row: Document) -> str:
        width = len(self._headings)
        for key in [key for key in row if key not in self.keys]:
            self.keys[key] = self._inherited.pop(csv_cell(key), len(self._headings))
            if self.keys[key] == len(self._headings):
                self._headings.append(csv_cell(key))
        cells = [""] * len(self._headings)
        for key, value in row.items():
            cells[self.keys[key]] = "" if value is None else str(csv_cell(value))
        return (csv_line(self._headings) if len(cells) > width else "") + csv_line(cells)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def lines(self) -> Iterator[str]:
        """Yield the finished file's lines, and close the spool."""
        with self._file as file:
            file.seek(0)
            if self._headings:
                yield csv_line(self._headings)
            for headings, line in _rows_in(file, self._is_csv):
                yield line[:-1] + "," * (len(self._headings) - len(headings)) + "\n"


def _rows_in(lines: Iterable[str], is_csv: bool) -> Iterator[tuple[list[str], str]]:
    """Yield each row's line with its headings, and leave out a last line that was cut short."""
    headings: list[str] = []
    heading_line = ""
    for line in lines:
        # Columns are only added at the end, so a new heading line starts with the old one.
        if is_csv and line.startswith(heading_line) and line.endswith("\n"):
            headings, heading_line = next(csv.reader([line])), line[:-1]
        elif line.endswith("\n") and line.strip():
            yield headings, line


class RowFile:
    """A row file appears at its path when it is whole.

    `job` is all that decides the rows, as values whose `repr` is the same in any process.
    """

    def __init__(self, path: Path, form: str, job: object) -> None:
        self._path, self.form, self._job = path, form, xxh3_128_hexdigest(ascii(job).encode())
        self.partial = path.parent / f"{path.stem}.partial{path.suffix}"
        self._job_file = self.partial.with_name(f".{self.partial.name}.job")
        # This many of an earlier run's rows come first, if this run goes on from that one.
        self._kept: int | None = None

    def saved_rows(self) -> Iterator[Document]:
        """Yield the rows that an unfinished run of this job has left. A CSV's cells are texts."""
        if is_stream(self._path):
            raise InputError(f"--resume needs a file, and '{self._path}' is a pipe or a device")
        check_writable(self.partial)
        if not os.path.exists(self.partial):
            return
        with suppress(OSError):  # Rows that were copied from elsewhere may lack it.
            if self._job_file.read_bytes() != self._job.encode():
                raise InputError(
                    f"'{self.partial}' is from another model, or other options or inputs. Repeat "
                    "the command as it was, or leave out --resume"
                )
        for number, (headings, line) in enumerate(self._saved_lines(), 1):
            try:
                if headings:
                    _, cells = next(Table(self.partial, line, ",").rows(strict=True), (0, []))
                    yield dict(zip(headings, cells, strict=True))
                else:
                    yield {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"row {number} of '{self.partial}' is damaged") from None

    def go_on_after(self, count: int) -> None:
        self._kept = count
        if count:
            note(f"Going on after the {counted(count, 'row')} in '{self.partial}'.")
        else:
            note(f"There is nothing to go on from in '{self.partial}', so this starts afresh.")

    def _saved_lines(self) -> Iterator[tuple[list[str], str]]:
        # A killed run may have ended within a character.
        with self.partial.open(encoding="utf-8-sig", errors="replace") as file:
            yield from _rows_in(file, self.form == "csv")

    @cached_property
    def _has_partial(self) -> bool:
        try:
            check_writable(self._job_file)
            check_writable(self.partial)
        except InputError:
            return False
        return not is_stream(self._path)

    @cached_property
    def _spool(self) -> Spool:
        if not self._has_partial:
            return Spool(self.form)
        if self._kept is None and os.path.exists(self.partial):
            old = self.partial.replace(f"{self.partial}.old")
            note(f"Without --resume this starts again. An earlier run's rows are now in '{old}'.")
        with writing(self.partial) as file:
            file.writelines(line.encode() for line in self._kept_lines())
        with suppress(OSError):  # The rows are as private as the file that they will replace.
            copymode(self._path, self.partial)
        write_text(self._job_file, self._job)
        return Spool(self.form, self.partial.open("a+", encoding="utf-8"))

    def _kept_lines(self) -> Iterator[str]:
        last: list[str] = []
        for _, (headings, line) in zip(range(self._kept or 0), self._saved_lines(), strict=False):
            if headings != last:
                yield csv_line(last := headings)
            yield line

    def add(self, row: Document) -> None:
        try:
            with explaining_writes(self._path):
                self._spool.add(row)
        except InputError:
            # On a full disk the partial file cannot be tidied, and can be resumed as it is.
            if spool := vars(self).pop("_spool", None):
                spool.close()
                if not spool.count:
                    self._remove_partial()
            raise

    def _remove_partial(self) -> None:
        for path in (self.partial, self._job_file) * self._has_partial:
            path.unlink(missing_ok=True)

    def finish(self, is_whole: bool) -> None:
        """Write the file, or if the run was cut short, tidy the partial one."""
        if not (is_whole or "_spool" in vars(self)):
            return
        path = self._path if is_whole or is_stream(self._path) else self.partial
        with explaining_writes(path):
            lines = self._spool.lines()
            with writing(path) as file:
                file.writelines(line.encode() for line in lines)
            if is_whole:
                self._remove_partial()
        how = "" if path == self._path else " To go on from them, add --resume."
        note(f"Saved the {'' if is_whole else 'finished '}rows in '{path}'.{how}")

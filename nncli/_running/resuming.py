"""Find where an interrupted run stopped, from the rows that it saved, and go on from there.

Rows come in the order of the samples, so the saved ones must be those of the first samples. The
rows of an unfinished pool of texts, or of a file that may have been cut short, are made again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

from .._inputs import Sample
from .._inputs.contents import Text
from .._inputs.request import FileSet
from .._outputs.rows import PART_MARKS
from .._writing.row_files import RowFile
from .._writing.text import Document, csv_cell
from ..runtime.network import InputError


class SavedRow(NamedTuple):
    # Each of these two is spelled as a CSV's cell, whatever the form of the file.
    file: str
    text: str
    is_part: bool
    has_error: bool
    has_failed: bool


class Resumption:
    """A resumption has the `rows` that all of a run's row files hold, and that the run keeps."""

    def __init__(self, row_files: Sequence[RowFile]) -> None:
        self._row_files, self._path = row_files, row_files[0].partial
        found = {one: [_summary(row, one.form) for row in one.saved_rows()] for one in row_files}
        ranked = sorted(found, key=lambda one: len(found[one]))
        self.rows, most = found[ranked[0]], len(found[ranked[-1]])
        if most > len(self.rows) + 1:  # A run may end between its writes of one row.
            raise InputError(
                f"'{ranked[-1].partial}' has {most} rows, and '{ranked[0].partial}' has "
                f"{len(self.rows)}. Give the same --output files as before, or leave out --resume"
            )
        # These are the number of those rows for each input file, and of the files that are done.
        self.counts, self.finished = Counter[str](), 0

    def keep_files(self, files: FileSet) -> None:
        """Keep the rows of the files that are surely done."""
        groups: list[list[SavedRow]] = []
        for _, group in groupby(self.rows, lambda row: row.file):
            rows = list(group)
            # A file that is named twice has two rows, which are not parts.
            groups += [rows] if rows[0].is_part else ([row] for row in rows)
        for rows, item in zip_longest(groups, files.items[: len(groups)]):
            if item is None or _cell(str(item)) != rows[0].file:
                raise self._mismatch(self.counts.total())
            if not (rows is groups[-1] and rows[-1].is_part):
                self.counts[str(item)] += len(rows)
                self.finished += 1

    def keep_pools(self, pools: Iterator[list[Sample]]) -> Iterator[list[Sample]]:
        """Keep the rows of the pools of texts or frames that are done, and return the others."""
        done = 0
        for pool in pools:
            saved = self.rows[done : done + len(pool)]
            for at, (sample, row) in enumerate(zip(pool, saved, strict=False), done):
                text = sample.content.text if isinstance(sample.content, Text) else None
                if (_cell(sample.place.file), _cell(text)) != (row.file, row.text):
                    raise self._mismatch(at)
            if len(saved) < len(pool):
                return chain([pool], pools)
            self.counts.update(str(sample.place.file) for sample in pool)
            self.finished += sum(sample.is_last for sample in pool)
            done += len(pool)
        if done < len(self.rows):
            raise self._mismatch(done)
        return pools

    def apply(self) -> None:
        """Have the row files go on after the rows that are kept."""
        count = self.counts.total()
        del self.rows[count:]
        for row_file in self._row_files:
            row_file.go_on_after(count)

    def _mismatch(self, index: int) -> InputError:
        row = self.rows[index]
        return InputError(
            f"row {index + 1} of '{self._path}' is for '{row.text or row.file}', which is not the "
            "input that comes there now. Restore the inputs, or leave out --resume"
        )


def _summary(row: Document, form: str) -> SavedRow:
    if form == "csv":
        file, text, has_failed = row.get("file"), row.get("text"), row.get("passed") == "False"
    else:
        file, text = _cell(row.get("file")), _cell(row.get("text"))
        has_failed = not all(check["passed"] for check in row.get("checks", ()))
    is_part = any(row.get(key) not in (None, "") for key in PART_MARKS)
    return SavedRow(file or "", text or "", is_part, bool(row.get("error")), has_failed)


def _cell(text: object) -> str:
    return str(csv_cell(text or "")).strip()

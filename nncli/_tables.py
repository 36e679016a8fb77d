"""Read the rows of a CSV or TSV file, as spreadsheets and scripts save one.

This is nncli's only table reader. It serves input columns, pairs of texts, labels, the data of
`evaluate` and the rows of `--expect`. Each caller knows which headings it wants, so the delimiter
and the heading row are found by looking for those, and not by statistics as `csv.Sniffer` does.
"""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .runtime.network import InputError

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 10
# This is the most that `csv.field_size_limit` takes on every system.
_LONGEST_CELL = 2**31 - 1
# Each row comes as its line number in the file, and its cells.
Rows: TypeAlias = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    """A table is a text with a delimiter. Empty rows are left out, and cells are stripped."""

    # This names the table in messages.
    path: Path | str
    text: str
    delimiter: str
    # This many rows of titles lie above the first row that counts.
    titles: int = 0

    def rows(self, strict: bool = False) -> Rows:
        """Yield the rows. If `strict`, a stray quote or one that is never closed is refused."""
        # The text is in memory already, so the default limit of 128 KiB a cell protects nothing.
        if len(self.text) > csv.field_size_limit():
            csv.field_size_limit(min(len(self.text), _LONGEST_CELL))
        lines = io.StringIO(self.text, newline="")
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        stripped = ([cell.strip() for cell in row] for row in reader)
        try:
            for cells in islice(filter(any, stripped), self.titles, None):
                yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} of '{self.path}': {error}") from None

    def with_headings(self, strict: bool = False) -> tuple[list[str], Rows]:
        """Return the first row and the others, each of which needs a cell for every heading."""
        rows = self.rows(strict)
        _, headings = next(rows)
        while not headings[-1]:
            headings.pop()

        def checked() -> Rows:
            for line, cells in rows:
                if len(cells) < len(headings) or any(cells[len(headings) :]):
                    raise InputError(
                        f"line {line} of '{self.path}' has {len(cells)} cells, under "
                        f"{len(headings)} headings"
                    )
                yield line, cells[: len(headings)]

        return headings, checked()


def find_table(path: Path | str, text: str, score: Callable[[list[str]], int]) -> Table | None:
    """Find the delimiter and the heading row that score highest, or None if no row scores."""
    best, found = 0, None
    for delimiter in _DELIMITERS:
        rows = islice(Table(path, text, delimiter).rows(), _MOST_TITLE_ROWS)
        for titles, (_, cells) in enumerate(rows):
            if (points := score(cells)) > best:
                best, found = points, Table(path, text, delimiter, titles)
    return found


def stream_tsv(path: Path, lines: Iterable[tuple[int, str]]) -> Rows:
    """Yield a row for each numbered line of a TSV file, which need not fit in memory.

    A spreadsheet quotes a cell that holds quotes, but other programs write a text as it is. So
    the quotes of a line that is not valid CSV are part of its texts.
    """
    for number, line in lines:
        try:
            _, cells = next(Table(path, line, "\t").rows(strict=True), (number, []))
        except InputError:
            cells = [cell.strip() for cell in line.split("\t")]
        yield number, cells

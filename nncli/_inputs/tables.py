"""The rows of a CSV file, as spreadsheets and scripts save one."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..runtime.network import InputError

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 10
# Each row's line in the file, and its cells.
Rows: TypeAlias = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    """Empty rows are left out, and cells lose the spaces around them."""

    path: Path
    text: str
    delimiter: str
    # The rows above the first that counts.
    titles: int = 0

    def rows(self, strict: bool = False) -> Rows:
        """Each with its line. If `strict`, a quote that is never closed is refused."""
        lines = io.StringIO(self.text, newline="")
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        stripped = ([cell.strip() for cell in row] for row in reader)
        try:
            for cells in islice(filter(any, stripped), self.titles, None):
                yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} of '{self.path}': {error}") from None

    def with_headings(self, strict: bool = False) -> tuple[list[str], Rows]:
        """The first row, and the others, each of which must have a cell for every heading."""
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


def find_table(path: Path, text: str, score: Callable[[list[str]], int]) -> Table | None:
    """With the delimiter and the first row that score highest. None if no row scores."""
    best, found = 0, None
    for delimiter in _DELIMITERS:
        rows = islice(Table(path, text, delimiter).rows(), _MOST_TITLE_ROWS)
        for titles, (_, cells) in enumerate(rows):
            if (points := score(cells)) > best:
                best, found = points, Table(path, text, delimiter, titles)
    return found

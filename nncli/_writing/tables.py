"""Print tables that fit the terminal, with rich.

Every cell is plain text and never markup, since names come from untrusted files. rich is slow to
import, so callers import this module only when they print a table.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from .terminal import emit, plain, shortened

_PIPE_WIDTH = 120


class ColumnKind(Enum):
    WORD = auto()  # It is always whole.
    NUMBER = auto()  # It is whole, and aligned right.
    NAME = auto()  # It loses its middle where room is short.
    PROSE = auto()  # It wraps.


class _Name:
    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, cell_len(self._text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(shortened(self._text, options.max_width), no_wrap=True, overflow="crop")


class Page:
    """A page prints tables and paragraphs to stdout, with an empty line between them."""

    def __init__(self, follows_another: bool = False) -> None:
        is_sized = sys.stdout.isatty() or "COLUMNS" in os.environ
        self._console = Console(width=None if is_sized else _PIPE_WIDTH)
        self._is_empty = not follows_another

    def table(self, columns: Mapping[str, ColumnKind], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading, kind in columns.items():
            table.add_column(
                Text(plain(heading)),
                justify="right" if kind is ColumnKind.NUMBER else "left",
                no_wrap=kind in (ColumnKind.WORD, ColumnKind.NUMBER),
                overflow="fold",
            )
        makers = [_Name if kind is ColumnKind.NAME else Text for kind in columns.values()]
        for row in rows:
            cells = (plain(shortened(str(cell))) for cell in row)
            table.add_row(*(make(cell) for make, cell in zip(makers, cells, strict=True)))
        self._print(table)

    def lines(self, *lines: str) -> None:
        self._print(Text("\n".join(map(plain, lines))))

    def prose(self, text: str) -> None:
        """Print a paragraph whole. Only a terminal gets line breaks in it."""
        if sys.stdout.isatty():
            self.lines(text)
        else:
            emit("\n" * (not self._is_empty) + plain(text) + "\n")
            self._is_empty = False

    def _print(self, block: Table | Text) -> None:
        with self._console.capture() as capture:
            self._console.print(block)
        lines = [line.rstrip() for line in capture.get().splitlines()]
        emit("\n".join([*([] if self._is_empty else [""]), *lines, ""]))
        self._is_empty = False

"""Feed a model that has an input for each column from a table, by the table's headings.

skl2onnx exports such models from data frames. The cells stay text until their input's dtype is
known, so that a string such as 007 keeps its zeros.
"""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from .._tables import find_table
from ..runtime.network import STRING, Array, DType, InputError
from .contents import TableColumn
from .numbers import DECIMAL_COMMA, THOUSANDS, as_number

# As pandas, R, SQL and spreadsheets write a missing value.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none"}


def read_columns(path: Path, text: str, names: Collection[str]) -> dict[str, TableColumn]:
    """Return the columns by input or else by heading, and none if no heading names an input."""
    known = {_key(name): name for name in names} | {name: name for name in names}

    def inputs_in(cells: list[str]) -> list[str | None]:
        return [known.get(cell) or known.get(_key(cell)) for cell in cells]

    table = find_table(path, text, lambda cells: len(set(inputs_in(cells)) - {None}))
    if table is None:
        return {}
    headings, body = table.with_headings()
    if not (rows := list(body)):
        raise InputError(f"'{path}' has headings, but no rows")
    columns, lines = {}, [line for line, _ in rows]
    for index, (heading, name) in enumerate(zip(headings, inputs_in(headings), strict=True)):
        if name in columns:
            raise InputError(f"'{path}' has two columns for the input '{name}'")
        columns[name or heading] = TableColumn(heading, [cells[index] for _, cells in rows], lines)
    return columns


def _key(heading: str) -> str:
    """Normalize a heading. skl2onnx makes an input's name by putting _ for each other sign."""
    return re.sub(r"[\W_]+", "_", heading).strip("_").casefold() or heading


def column_values(path: Path, column: TableColumn, dtype: DType) -> tuple[Array, list[str]]:
    """Parse a column's cells for an input, and return them with the steps that were taken."""
    steps = [f"read the column '{column.heading}'"]
    if dtype == STRING:
        return np.array(column.cells, STRING), steps
    cells = [cell.replace("\N{MINUS SIGN}", "-") for cell in column.cells]
    commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
    if not all(map(THOUSANDS.fullmatch, commas)) and not any("." in cell for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]
        steps.append("took the commas as decimal marks")
    is_missing = [cell.lower() in _MISSING and "float" in dtype.name for cell in cells]
    numbers = [np.nan if no else as_number(x) for x, no in zip(cells, is_missing, strict=True)]
    if None in numbers:
        cell, line = column.cells[at := numbers.index(None)], column.lines[at]
        hint = "; write decimals with a point, and thousands without a mark" * ("," in cell)
        raise InputError(
            f"line {line} of '{path}': '{cell[:40]}' under '{column.heading}' is not a number{hint}"
        )
    if any(is_missing):
        steps.append(f"took {sum(is_missing)} of {len(cells)} cells as missing, which is NaN")
    return np.array(numbers), steps

"""Read numbers from text, separated by spaces, tabs, commas, semicolons or lines.

This is a tokenizer and no CSV reader: it also takes what NumPy prints, C initializers and
ExecuteNetwork's files, whose separators may be mixed and whose rows may be wrapped. A comma that
could be either a separator or a decimal mark is settled by the header or by the tensor's size, or
else refused.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from ..runtime.network import Array, InputError

# Each line comes as its number in the file, and its text.
_Lines: TypeAlias = list[tuple[int, str]]

_TIDY = str.maketrans(dict.fromkeys("[]{}", " ") | {"\N{MINUS SIGN}": "-"})
_CELL = re.compile(r'[^\s,;|"]+')
_CELL_WITH_COMMAS = re.compile(r'(?<=")[^\s"0-9]*+[0-9][^\s"]*+(?=")|[^\s,;|"][^\s;|"]*')
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_QUOTED_COMMA = re.compile(r'"[-+]?[0-9]+,[0-9][^"]*"')
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}((,[0-9]{3})+(\.[0-9]*)?|(\.[0-9]{3})+,[0-9]+)")
_GAP = re.compile(r'[0-9]"? *([,;]) *(?:"" *)?\1[\s,;"]*[-+.0-9]')
# ExecuteNetwork writes the tensor's name and a colon before the values.
_NAME = re.compile(r"^\s*\S+:\s")
# A spreadsheet's #N/A or #DIV/0! is no comment.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")
_TRUTH = {"true": 1, "false": 0}
# pandas and R leave the heading of their row labels empty. pandas reads that back as this name.
_INDEX_HEADING = re.compile(r'(?:""|"?Unnamed: 0"?)? *([,;\t|])')
_FIELD = re.compile(r'"[^"]*"|[^;\t|]+')


class Rows(NamedTuple):
    """This says how a file's numbers lie in its lines."""

    lengths: list[int]
    has_header: bool = False


def read_numbers(
    path: Path, text: str, is_dequantizable: bool, fits: Callable[[int], bool]
) -> tuple[Array, Rows, list[str]]:
    """Return the numbers, how they lie in their lines, and the steps that were taken.

    They are in rows if the lines are equally long, and are integers if all are written so. `fits`
    tells whether the tensor takes that many.
    """
    lines, header, steps = _data_lines(path, text)
    if any(_QUOTED_COMMA.search(line) for _, line in lines):
        # Decimal commas are quoted, so the other commas divide cells.
        lines = [(n, re.sub('("[^"]*")|,', lambda found: found[1] or ";", s)) for n, s in lines]
    if _has_decimal_commas(path, lines, header, is_dequantizable, fits):
        rows = [[c.replace(",", ".") for c in _CELL_WITH_COMMAS.findall(s)] for _, s in lines]
        steps.append("took the commas as decimal marks")
    else:
        rows = [_CELL.findall(line) for _, line in lines]
    if _begins_with_column_numbers(rows) and not header and fits(sum(map(len, rows[1:]))):
        if fits(sum(map(len, rows))):
            raise InputError(
                f"line {lines[0][0]} of '{path}' may be data, or the column numbers that pandas "
                "writes; save it with header=False, or write that line with decimal points"
            )
        header, lines, rows = lines[0][1], lines[1:], rows[1:]
        steps.append("skipped the column numbers")
    # With as many delimiters in every line, a short row has an empty cell at one end.
    is_grid = any(_is_even(lines, mark) for mark in ",;\t")
    widest = max(map(len, rows))
    numbers = []
    for (line_number, line), row in zip(lines, rows, strict=True):
        if _GAP.search(line) or (is_grid and len(row) < widest):
            raise InputError(f"line {line_number} of '{path}' has an empty cell")
        for cell in row:
            if (number := as_number(cell)) is None:
                raise InputError(f"line {line_number} of '{path}': '{cell[:40]}' is not a number")
            numbers.append(number)
    array = np.array(numbers)
    is_table = len(rows) > 1 and len(set(map(len, rows))) == 1
    counts = (len(names.findall(header)) for names in (_FIELD, re.compile(r'"[^"]*"|[^,]+'), _CELL))
    layout = Rows(list(map(len, rows)), widest in counts)
    return array.reshape(len(rows), -1) if is_table else array, layout, steps


def _begins_with_column_numbers(rows: list[list[str]]) -> bool:
    """Return whether the first row is 0, 1, 2 and so on, above a row of decimals."""
    first, *rest = rows
    counts = len(first) > 1 and first == list(map(str, range(len(first))))
    return counts and bool(rest) and all("." in cell for cell in rest[0])


def _is_even(lines: _Lines, mark: str) -> bool:
    counts = {line.count(mark) for _, line in lines}
    return len(counts) == 1 and counts != {0}


def as_number(cell: str) -> int | float | None:
    try:
        return int(cell) if cell.lstrip("+-").isdecimal() else float(cell)
    except ValueError:
        return _TRUTH.get(cell.lower())


def _data_lines(path: Path, text: str) -> tuple[_Lines, str, list[str]]:
    """Return the lines of numbers, the last heading above them, and the steps that were taken.

    Comments, empty rows and row labels are left out.
    """
    tidied = (_COMMENT.sub("", line).translate(_TIDY) for line in text.splitlines())
    lines = [(number, line) for number, line in enumerate(tidied, 1) if _CELL.search(line)]
    if not lines:
        raise InputError(f"'{path}' holds no numbers")
    if unlabelled := _without_row_labels(lines):
        return unlabelled[1:], unlabelled[0][1], ["skipped the header and the index column"]
    for start, (number, line) in enumerate(lines):
        values = _NAME.sub("", line)
        is_number = [as_number(cell) is not None for cell in _CELL.findall(values)]
        if is_number and (is_number[0] or sum(is_number) > len(is_number) / 2 or "#" in line):
            steps = [f"skipped the heading before line {number}"] if start else []
            return [(number, values), *lines[start + 1 :]], lines[start - 1][1] * (start > 0), steps
    return lines, "", []


def _without_row_labels(lines: _Lines) -> _Lines | None:
    """Return the lines from the header on, without their first column, if that is an index.

    It is one if its heading is empty, and none of its cells is.
    """
    for start, (_, header) in enumerate(lines[:-1]):
        names = _CELL.findall(header)
        is_numbered = names == list(map(str, range(len(names))))
        if not is_numbered and as_number(names[-1]) is not None:
            return None
        if found := _INDEX_HEADING.match(header):
            label = re.compile(f'("[^"]*"|[^{found[1]}]*)[{found[1]}]')
            labels = [label.match(line) for _, line in lines[start + 1 :]]
            if all(one and one[1].strip() for one in labels):
                return [(number, label.sub("", line, 1)) for number, line in lines[start:]]
    return None


def _has_decimal_commas(
    path: Path, lines: _Lines, header: str, is_dequantizable: bool, fits: Callable[[int], bool]
) -> bool:
    """Return whether 1,5 is one number. A file that leaves that open is refused."""
    cells = [
        (number, cell.rstrip(",")) for number, s in lines for cell in _CELL_WITH_COMMAS.findall(s)
    ]
    joined = [(number, cell) for number, cell in cells if "," in cell]
    if not joined:
        return False
    line_number, example = joined[0]
    # The cells are divided if something other than commas sets them apart.
    is_divided = len(cells) > len(lines) or f'"{example}"' in dict(lines)[line_number]
    marked = [(number, cell) for number, cell in joined if THOUSANDS.fullmatch(cell)]
    # 1,234 has a decimal comma if 1,5 is beside it. 1.234,5 has both marks in any company.
    if is_divided and (len(marked) == len(joined) or any("." in cell for _, cell in marked)):
        raise InputError(
            f"line {marked[0][0]} of '{path}': '{marked[0][1]}' may have a decimal comma or a "
            "thousands mark; write decimals with a point, and thousands without a mark"
        )
    could_be_decimal = all(DECIMAL_COMMA.fullmatch(cell) for _, cell in joined)
    if not could_be_decimal or any("." in cell for _, cell in cells):
        return False
    # A header that is divided as the rows are, and not by commas, counts their cells.
    if is_divided and len(_FIELD.findall(header)) * len(lines) == len(cells):
        return True
    if not is_divided and "," in header and _is_even([(0, header), *lines], ","):
        return False
    as_one, as_two = fits(len(cells)), fits(len(cells) + len(joined))
    if is_divided and as_one and not as_two:
        return True
    if not is_divided and not (as_one and is_dequantizable):
        return False
    raise InputError(
        f"line {line_number} of '{path}': '{example}' may be two numbers, or one with a decimal "
        "comma; write decimals with a point, or separate the numbers with spaces alone"
    )

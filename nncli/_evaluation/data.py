"""Read labelled data: a folder with a subfolder for each class, or a table of files or texts.

A table's columns are found by their usual headings, so that common data sets need no options.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._inputs import Say
from .._inputs.folders import folder_items
from .._inputs.texts import FIRST_HEADINGS, SECOND_HEADINGS, heading_key
from .._reading import decode, read_bytes
from .._tables import Rows, Table, find_table
from ..runtime.network import InputError

# Each list is in order of preference.
# fmt: off
_LABEL_HEADINGS = (
    "label", "labels", "labelname", "labeltext", "class", "classname", "category", "sentiment",
    "target", "truth", "groundtruth", "y",
)
_FILE_HEADINGS = (
    "file", "filename", "filepath", "path", "image", "imagepath", "img", "audio", "wav", "sound",
)
# fmt: on
_TEXT_HEADINGS = "text", "sentence", "review", "comment", "message", "tweet", "content"
_NUMBER_HEADINGS = "", "id", "idx", "index", "unnamed0"


class Item(NamedTuple):
    """An item is a file, a text, or a pair of texts, with its true class."""

    content: Path | str
    label: str
    pair: str | None = None


@dataclass
class LabelledData:
    # Each call reads them anew, so that they need not be kept.
    items: Callable[[], Iterator[Item]]

    def __post_init__(self) -> None:
        self.classes = Counter(item.label for item in self.items())


class Columns(NamedTuple):
    """These are the headings that the user has named."""

    data: str | None
    label: str | None
    pair: str | None


def read_data(path: Path, columns: Columns, takes_text: bool, say: Say) -> LabelledData:
    if not os.path.isdir(path):
        data = _from_table(path, columns, takes_text, say)
    elif any(columns):
        raise InputError(f"'{path}' is a folder, and has no columns")
    else:
        data = _from_folder(path, say)
    if not data.classes:
        raise InputError(f"'{path}' has headings, but no rows")
    return data


def _from_folder(folder: Path, say: Say) -> LabelledData:
    files = folder_items(folder, say)
    loose = sum(file.parent == folder for file in files)
    if loose == len(files):
        raise InputError(
            f"'{folder}' needs a subfolder for each class; or give a CSV of files and labels"
        )
    if loose:
        say(f"Passed over {loose} of the files in '{folder}', which lie in no class's subfolder.")
    inner = [file for file in files if file.parent != folder]
    return LabelledData(lambda: (Item(file, file.relative_to(folder).parts[0]) for file in inner))


def _column(headings: Sequence[str], named: str | None, usual: Sequence[str]) -> int | None:
    keys = list(map(heading_key, headings))
    wanted = usual if named is None else [heading_key(named)]
    return next((keys.index(key) for key in wanted if key in keys), None)


def _from_table(path: Path, columns: Columns, takes_text: bool, say: Say) -> LabelledData:
    text = decode(path, read_bytes(path))
    usual = (*_TEXT_HEADINGS, *FIRST_HEADINGS, *_FILE_HEADINGS) if takes_text else _FILE_HEADINGS

    def known_headings(cells: list[str]) -> int:
        found = _column(cells, columns.data, usual), _column(cells, columns.label, _LABEL_HEADINGS)
        return sum(at is not None for at in found) * (len(cells) > 1)

    table = find_table(path, text, known_headings)
    if table is None:
        if any(columns):
            raise InputError(f"'{path}' has no column '{next(filter(None, columns[::-1]))}'")
        rows, data_at, label_at = _without_headings(path, text)
        heading, pair_at = "", None
    else:
        headings, _ = table.with_headings()
        data_at, label_at = _data_and_label_columns(path, headings, columns, usual)
        heading = headings[data_at]
        pair_at = _pair_column(path, headings, columns, data_at) if takes_text else None
        paired = "" if pair_at is None else f" paired with '{headings[pair_at]}'"
        say(f"The data is the column '{heading}'{paired}, with the labels '{headings[label_at]}'.")

        def rows() -> Rows:
            return table.with_headings(strict=True)[1]

    first = next((cells[data_at] for _, cells in rows()), "")
    are_files = not takes_text or heading_key(heading) in _FILE_HEADINGS or _exists(path, first)

    def items() -> Iterator[Item]:
        for line, cells in rows():
            content, label = cells[data_at], cells[label_at]
            if not (content and label):
                raise InputError(f"line {line} of '{path}' has no {'label' if content else 'data'}")
            pair = None if pair_at is None else cells[pair_at]
            yield Item(_file(path, content) if are_files else content, label, pair)

    return LabelledData(items)


def _data_and_label_columns(
    path: Path, headings: list[str], columns: Columns, usual: Sequence[str]
) -> tuple[int, int]:
    """Return the columns of the data and the labels.

    One that has no usual heading may be the only column left.
    """
    found = [
        _column(headings, columns.data, usual),
        _column(headings, columns.label, _LABEL_HEADINGS),
    ]
    left = [
        at
        for at, x in enumerate(headings)
        if at not in found and heading_key(x) not in _NUMBER_HEADINGS
    ]
    indices = []
    for at, named, role in zip(found, columns, columns._fields, strict=False):
        if at is None and (named or len(left) != 1):
            raise InputError(
                f"'{path}' has the columns {', '.join(map(repr, headings))}; name one of them with "
                f"--{role}-column"
            )
        indices.append(left[0] if at is None else at)
    return indices[0], indices[1]


def _pair_column(path: Path, headings: list[str], columns: Columns, data_at: int) -> int | None:
    """Return the column of second texts, if there is one.

    A usual heading counts only if the data has a usual heading of first texts.
    """
    is_first = heading_key(headings[data_at]) in FIRST_HEADINGS
    index = _column(headings, columns.pair, SECOND_HEADINGS if is_first else ())
    if columns.pair and index is None:
        raise InputError(f"'{path}' has no column '{columns.pair}'")
    return index


def _without_headings(path: Path, text: str) -> tuple[Callable[[], Rows], int, int]:
    """Read a table of two columns, of which the files or the longer texts are the data."""
    found = find_table(path, text, lambda cells: len(cells) == 2)
    if found is None:
        raise InputError(
            f"'{path}' needs a column of files or texts and one of labels, under headings such as "
            "'file' and 'label'; --data-column and --label-column name others"
        )
    table: Table = found._replace(titles=0)

    def rows() -> Rows:
        for line, cells in table.rows(strict=True):
            if len(cells) < 2 or any(cells[2:]):
                raise InputError(f"line {line} of '{path}' has {len(cells)} cells, and not 2")
            yield line, cells

    sample = [cells for _, (_, cells) in zip(range(20), rows(), strict=False)]
    files = [sum(_exists(path, cells[at]) for cells in sample) for at in (0, 1)]
    lengths = [sum(len(cells[at]) for cells in sample) for at in (0, 1)]
    data_at = max((0, 1), key=lambda at: (files[at], lengths[at]))
    if files[data_at] and not _exists(path, sample[0][data_at]) and "." not in sample[0][data_at]:
        table = table._replace(titles=1)  # The first row has headings in other words.
    return rows, data_at, 1 - data_at


def _file(table: Path, name: str) -> Path:
    """Find a file beside the table, or else from the current folder."""
    candidates = [table.parent / name, table.parent / name.replace("\\", "/"), Path(name)]
    return next(filter(os.path.exists, candidates), candidates[0])


def _exists(table: Path, name: str) -> bool:
    return os.path.isfile(_file(table, name))

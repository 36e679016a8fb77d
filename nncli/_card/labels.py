"""Read class names from a user's file, a config.json or the model's metadata.

Label files have no standard, and their suffixes say little. So the text is tried as a JSON or
Python literal, then as a table with headings, and last as lines.
"""

import ast
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._reading import decode, quietly, read_bytes
from .._tables import find_table
from ..runtime.network import InputError, Model
from ..runtime.network.limits import check_limit
from .facts import METADATA, Settings

_NUMBERED = re.compile(r'"?([0-9]{1,7})"?(?:\s*[,;:]|\.?\s)\s*(.*)')
_INDEX = re.compile(r"([0-9]{1,7})(?:[.,]0+)?")
# Each list is in order of preference.
_INDEX_HEADINGS = ("index", "classindex", "classid", "labelid", "idx", "id")
_NAME_HEADINGS = ("displayname", "name", "classname", "labelname", "label", "class")
# Python's parser takes hundreds of bytes for each character.
_LONGEST_PYTHON = 2**20
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError)
# These keys of ONNX metadata hold class names. Ultralytics writes the second.
_METADATA_KEYS = ("labels", "names")
_BACKGROUND = ("", "background", "__background__", "dummy")


class Labels(NamedTuple):
    """Labels are the names of classes, by index. A class without one has an empty name."""

    names: list[str]
    source: str


def read_labels(path: Path) -> list[str]:
    text = decode(path, read_bytes(path, "label_bytes"))
    if path.suffix.lower() == ".json" and not _from_literal(text):
        raise InputError(
            f"'{path}' is not valid JSON, or holds neither a list of names, nor an object of "
            "indices and names, nor an id2label"
        )
    labels = _from_text(text)
    if not any(labels):
        raise InputError(f"'{path}' holds no labels")
    return labels


def packed_labels(model: Model, output: str) -> Labels:
    if output in model.map_keys:
        return Labels(list(map(str, model.map_keys[output])), METADATA)
    if (port := model.output_metadata.get(output)) and port.labels:
        return Labels(_from_text("\n".join(port.labels)), METADATA)
    texts = [model.metadata[key] for key in _METADATA_KEYS if key in model.metadata]
    return Labels(_from_text(texts[0]) if texts else [], METADATA)


def configured_labels(config: Settings) -> Labels:
    """Return a config's labels. transformers has them in id2label, and timm in label_names."""
    names = config.values.get("id2label") or config.values.get("label_names")
    return Labels(_names_in(names) if isinstance(names, dict | list) else [], config.source)


def fitted_labels(labels: Labels, classes: int) -> Labels:
    """Return a name for each class, or none. ImageNet's come with and without a background."""
    names, source = labels
    if len(names) == classes + 1 and names[0].lower() in _BACKGROUND:
        return Labels(names[1:], f"{source}, less the first")
    if (len(names), classes) == (1000, 1001):
        return Labels(["background", *names], f"{source}, after a background class")
    return Labels(names if len(names) == classes else [], source)


def _from_text(text: str) -> list[str]:
    check_limit("label_bytes", len(text), "the list of labels")
    names = _from_literal(text) or _from_table(text) or _from_lines(text)
    return [name.replace("\N{NO-BREAK SPACE}", " ").strip(" \t\0") for name in names]


def _from_lines(text: str) -> list[str]:
    """Read a name, or an index and a name, from each line. A blank line is a class too."""
    lines = [line.strip() for line in re.split(r"\r\n?|\n", text.rstrip())]
    rows = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = {int(row[1]): row[2].strip('"') for row in rows if row}
    # Names may begin with numbers too: "5 dollars", "10 dollars".
    counts = 0 in numbered or list(numbered)[:2] == [1, 2]
    return _spread(numbered) if counts and len(numbered) == len(rows) else lines


def _from_table(text: str) -> list[str]:
    """Read a table with a column of indices and one of names, or else return no names."""
    table = find_table("the list of labels", text, lambda row: bool(_label_columns(row)))
    if table is None:
        return []
    rows = (cells for _, cells in table.rows())
    index, name = _label_columns(next(rows))
    numbered = ((_INDEX.fullmatch(x[index]), x[name]) for x in rows if len(x) > max(index, name))
    return _spread({int(number[1]): label for number, label in numbered if number})


def _label_columns(headings: list[str]) -> tuple[int, ...]:
    """Return the columns of the indices and the names, or nothing unless both have a heading."""
    keys = [re.sub("[^a-z]", "", heading.lower()) for heading in headings]
    indices = [keys.index(word) for word in _INDEX_HEADINGS if word in keys]
    names = [keys.index(word) for word in _NAME_HEADINGS if word in keys]
    return (indices[0], names[0]) if indices and names else ()


def _from_literal(text: str) -> list[str]:
    """Read a JSON or Python list of names or dict from index to name, or else return no names."""
    if not text.lstrip().startswith(("[", "{")):
        return []
    for parse in (json.loads, ast.literal_eval) if len(text) <= _LONGEST_PYTHON else (json.loads,):
        with suppress(*_NOT_A_LITERAL), quietly():
            return _names_in(parse(text.strip()))
    return []


def _names_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return list(map(_name, value))
    table = dict(value)
    table = dict(table.get("id2label", table))  # This may be a Hugging Face config.json.
    is_reversed = not all(_INDEX.fullmatch(str(key)) for key in table)
    if is_reversed and all(type(index) is int for index in table.values()):
        # It maps names to indices, as torchvision's class_to_idx does.
        table = {index: name for name, index in table.items()}
    pairs = [(_INDEX.fullmatch(str(key)), name) for key, name in table.items()]
    return _spread({int(index[1]): _name(name) for index, name in pairs if index})


def _name(value: Any) -> str:
    """Return one class's name. Keras gives a list of its WordNet id and then its name."""
    name = value[-1] if isinstance(value, list) and value else value
    return "" if name is None else str(name)


def _spread(names: dict[int, str]) -> list[str]:
    count = max(names, default=-1) + 1
    check_limit("label_bytes", 8 * count, f"a list of labels that reaches the index {count - 1}")
    return [names.get(index, "") for index in range(count)]

"""Read arrays from JSON: a list, or an object of lists.

Nested lists are flattened here and not by NumPy, so that a ragged list or a null gets an error that
names the cause.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.network import InputError
from ..runtime.network.limits import check_limit
from .contents import Content, Listed

_NON_FINITE = ("NaN", "Infinity", "-Infinity")


class NotJsonError(InputError):
    """The text is not JSON, but may still be numbers in another form."""


def read_json(path: Path, text: str) -> Content | dict[str, Content]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"'{path}' has the key '{key}' {count} times")
        return dict(pairs)

    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise InputError(f"'{path}' is nested too deeply") from None
    except InputError:
        raise
    except ValueError as error:  # The syntax is bad, or a number has thousands of digits.
        raise NotJsonError(f"'{path}' is not valid JSON: {error}") from None
    if isinstance(document, dict):
        return {name: json_array(f"'{name}' in '{path}'", v) for name, v in document.items()}
    return json_array(f"'{path}'", document)


def json_array(where: str, lists: Any) -> Listed:
    shape, items = [], [lists]
    while items and isinstance(items[0], list):
        shape.append(len(items[0]))
        if not all(isinstance(item, list) and len(item) == shape[-1] for item in items):
            break
        items = [inner for item in items for inner in item]
    for index, item in enumerate(items):
        if isinstance(item, list):
            raise InputError(f"the lists in {where} differ in length or depth")
        if item is None or isinstance(item, dict):
            found = "null" if item is None else "an object"
            raise InputError(f"value {index + 1} of {where} is {found}, and not a number")
    check_limit("rank", len(shape), where)
    if all(item in _NON_FINITE for item in items if isinstance(item, str)):
        array = np.array([float(item) if isinstance(item, str) else item for item in items])
    else:  # NumPy's own strings would each be as wide as the longest.
        array = np.array(list(map(str, items)), object)
    return Listed(array.reshape(shape), is_flat=len(shape) <= 1)

"""Find the data's classes among a model's.

The two seldom spell them alike. An exact name is tried first, then one that differs in case or
spacing, then one of a label's synonyms, and last the class's index.
"""

import re
from collections.abc import Collection, Iterator

from .._inputs import Say
from .._writing.cells import listed, quoted
from ..runtime.network import InputError


def match_classes(
    names: Collection[str], labels: list[str], count: int, say: Say
) -> dict[str, set[int]]:
    """Return the indices of each name among the model's `count` classes, which may have `labels`.

    A name that several of the model's classes share stands for any of them.
    """
    exact: dict[str, set[int]] = {}
    whole: dict[str, set[int]] = {}
    parts: dict[str, set[int]] = {}
    for index, label in enumerate(labels):
        exact.setdefault(label, set()).add(index)
        whole.setdefault(_key(label), set()).add(index)
        for part in _parts(label):
            parts.setdefault(_key(part), set()).add(index)
    found = {
        name: exact.get(name) or whole.get(_key(name)) or parts.get(_key(name)) or set()
        for name in names
    }
    if all(found.values()):
        return found
    numbers = {name: re.fullmatch(r"([0-9]{1,9})([.,]0+)?", name) for name in names}
    indices = {name: int(number[1]) for name, number in numbers.items() if number}
    if len(indices) == len(names) and not all(label.isdecimal() for label in labels or [""]):
        if max(indices.values()) >= count:
            raise InputError(
                f"the data has the class {max(indices.values())}, and the model's run from 0 to "
                f"{count - 1}; name them with --labels"
            )
        return {name: {index} for name, index in indices.items()}
    unknown = listed([quoted(name) for name, known in found.items() if not known])
    if labels:
        known_labels = listed(list(map(quoted, labels)))
        raise InputError(
            f"the model has no class {unknown}; its classes are {known_labels}. "
            "Give their names as the data has them, with --labels"
        )
    if len(names) != count:
        raise InputError(
            f"the model has {count} classes without names, so nncli cannot tell which are "
            f"{unknown}; name them with --labels"
        )
    say("The model names no classes, so the data's are taken in alphabetical order; see --labels.")
    return {name: {index} for index, name in enumerate(sorted(names))}


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def _parts(label: str) -> Iterator[str]:
    """Yield the id and synonyms in a label such as ImageNet's "n01440764 tench, Tinca tinca"."""
    if found := re.fullmatch(r"(n[0-9]{8})\W*(.*)", label):
        yield found[1]
        label = found[2]
    yield label
    yield from label.split(",")

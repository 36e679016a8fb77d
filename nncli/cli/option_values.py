"""Convert the text of an option into its value.

A value that cannot be read is refused with an example of one that can.
"""

import os
import re
from collections.abc import Callable, Sequence
from math import isfinite
from pathlib import Path
from typing import Any

import click

from .._writing.terminal import note
from ..runtime import backends
from ..runtime.network import limits


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """This is text that `parse` converts, raising ValueError if it is not like `example`."""

    name = "text"

    def __init__(self, parse: Callable[[str], Any], example: str) -> None:
        self._parse = parse
        self._example = example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"expected {self._example}, but got {value!r}", param, ctx)


def _backends(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not (set(names) <= set(backends.NAMES) or set(names) <= set(backends.installed())):
        raise ValueError(text)
    return names


def _size(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    sizes = sizes.strip("[]() ").replace("x", ",")
    return name, tuple(map(_size, sizes.split(","))) if sizes else ()


def _dim(text: str) -> tuple[str, int]:
    name, size = text.rsplit("=", 1)
    return name, _size(size)


def _limit(text: str) -> tuple[str, int]:
    name, number = text.split("=")
    return name.replace("-", "_"), _scaled(number)


def _scaled(text: str) -> int:
    """Read a number such as 4096, 256K, 256KB or 1.5MiB. The prefixes are powers of 1,024."""
    found = re.fullmatch(r"(-?\d{1,20}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.strip().upper())
    if not found or ("." in text and not found[2]):
        raise ValueError(text)
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


def _positive(text: str) -> int:
    if not 0 < _scaled(text) < 2**62:
        raise ValueError(text)
    return _scaled(text)


def enforce_limits(
    ctx: click.Context, _: object, pairs: Sequence[tuple[str, int]]
) -> dict[str, int]:
    """Enforce the limits for the whole command, which also makes inputs and reads labels."""
    ctx.with_resource(limits.enforcing(limits.limits_from(dict(pairs))))
    return dict(pairs)


def _numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, text.split(",")))
    if not all(map(isfinite, numbers)):
        raise ValueError(text)
    return numbers


def texts_or_files(ctx: click.Context, _: object, given: Sequence[str]) -> list[str | Path]:
    """Replace each text that names an existing .txt or .tsv file by its path."""
    texts: list[str | Path] = []
    for text in given:
        is_file = text.lower().endswith((".txt", ".tsv")) and os.path.isfile(text)
        if is_file and not ctx.resilient_parsing:
            note(f"'{text}' is a file, so the text comes from it.")
        texts.append(Path(text) if is_file else text)
    return texts


def _share(text: str) -> float:
    """Read a percentage or a fraction. A bare 10 is refused, since it could be 10% or ten times."""
    number = text.strip().removesuffix("%")
    is_percent, value = number != text.strip(), float(number.replace(",", "."))
    if not (isfinite(value) and value >= 0 and (is_percent or value <= 1)):
        raise ValueError(text)
    return float(f"{value:f}e-2") if is_percent else value  # Dividing would round twice.


BACKENDS = _Parsed(
    _backends, f"a list of {', '.join(backends.NAMES)} or others in `nncli backends`"
)
LIMIT = _Parsed(_limit, "a name and a number as in tensor_bytes=8G")
POSITIVE = _Parsed(_positive, "a number from 1 up, as in 500 or 64M")
NUMBERS = _Parsed(_numbers, "one number, or one for each channel as in 123.7,116.3,103.5")
SHAPE = _Parsed(_shape, "sizes as in image=1,3,224,224")
DIM = _Parsed(_dim, "a name and a size as in batch=4")
SHARE = _Parsed(_share, "a percentage as in 10%, or a share from 0 to 1")

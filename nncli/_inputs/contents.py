"""A file's bytes, its text, and the forms in which it holds a tensor's values."""

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ..runtime.network import Array, InputError
from ..runtime.network.limits import check_limit

_CHUNK = 2**24
_SAMPLED_CHARACTERS = 2**14


class Encoded(NamedTuple):
    """Bytes whose values depend on the tensor that they are for."""

    kind: Literal["image", "sound", "text", "raw"]
    data: bytes


class Flat(NamedTuple):
    """Values in order, without a shape of their own."""

    values: Array


class Column(NamedTuple):
    """A table's cells under one heading, with the line of each."""

    heading: str
    cells: list[str]
    lines: list[int]


Content: TypeAlias = Array | Flat | Encoded | Column


def read_bytes(path: Path, limit: str = "tensor_bytes") -> bytes:
    """A pipe or device tells no size, and may have no end."""
    chunks: list[bytes] = []
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_limit(limit, size, f"the file '{path}'")
            while chunk := file.read(size if size and not chunks else _CHUNK):
                chunks.append(chunk)
                check_limit(limit, sum(map(len, chunks)), f"the file '{path}'")
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    if not chunks:
        raise InputError(f"'{path}' is empty")
    return b"".join(chunks)


def decode(path: Path, contents: bytes) -> str:
    try:
        return contents.decode(json.detect_encoding(contents))
    except UnicodeError:
        raise InputError(f"'{path}' is not text in UTF-8 or UTF-16") from None


def is_prose(text: str) -> bool:
    """Whether it is mostly words, and not numbers with a few headings."""
    cells = re.findall(r"[^\s,;|]*\w[^\s,;|]*", text[:_SAMPLED_CHARACTERS])
    words = [cell for cell in cells if re.search(r"[^\W\d_eE]", cell)]
    return len(words) > len(cells) / 2


def lines_of(path: Path, contents: bytes) -> list[str]:
    """Those that are not blank."""
    lines = [line.strip() for line in re.split(r"\r\n?|\n", decode(path, contents))]
    if not any(lines):
        raise InputError(f"'{path}' holds no text")
    return list(filter(None, lines))

"""A file's bytes, its text, and the forms in which it holds a tensor's values."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ..runtime.network import Array, InputError
from ..runtime.network.limits import check_limit

_CHUNK = 2**24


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

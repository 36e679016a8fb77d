"""Open and decode the user's files, and remember which, so that no command overwrites one.

The record is a context variable that the command line sets. Library calls keep no record.
"""

import codecs
import io
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from .runtime.host.locks import Lock
from .runtime.network import InputError
from .runtime.network.limits import check_limit

_CHUNK = 2**24
_WARNING_FILTERS = Lock()


@dataclass
class _Reads:
    """This is the record of the files that one command reads."""

    # A file is known by its device and inode, since links give it many names.
    identities: set[tuple[int, int]] = field(default_factory=set)
    unlisted: list[Callable[[], Iterable[Path]]] = field(default_factory=list)


_READS: ContextVar[_Reads | None] = ContextVar("reads", default=None)


@contextmanager
def protecting_reads() -> Iterator[None]:
    """Remember each file that is read within this block, for `was_read`."""
    token = _READS.set(_Reads())
    try:
        yield
    finally:
        _READS.reset(token)


def protect(paths: Iterable[Path]) -> None:
    """Count these files as read, though that may be still to come."""
    if reads := _READS.get():
        reads.identities.update(filter(None, map(_identity, paths)))


def protect_lazily(list_paths: Callable[[], Iterable[Path]]) -> None:
    """Protect files that are costly to list. They are listed only if a file is to be replaced."""
    if reads := _READS.get():
        reads.unlisted.append(list_paths)


def was_read(path: Path) -> bool:
    reads, identity = _READS.get(), _identity(path)
    if reads is None or identity is None:
        return False
    while reads.unlisted:
        protect(reads.unlisted.pop()())
    return identity in reads.identities


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):  # The path may be typed numbers, or hold a NUL.
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    protect([path])
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None


def read_bytes(path: Path, limit: str = "tensor_bytes") -> bytes:
    """Read a whole file. A pipe or device tells no size and may have no end, so it is counted."""
    chunks: list[bytes] = []
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        check_limit(limit, size, f"the file '{path}'")
        while chunk := file.read(size if size and not chunks else _CHUNK):
            chunks.append(chunk)
            check_limit(limit, sum(map(len, chunks)), f"the file '{path}'")
    if not chunks:
        raise InputError(f"'{path}' is empty")
    return b"".join(chunks)


def encoding_of(start: bytes) -> str:
    """Tell UTF-8 from UTF-16, which Windows often writes, by a file's first bytes."""
    return json.detect_encoding(start)


def decode(path: Path, contents: bytes, is_whole: bool = True) -> str:
    """Return a file's text. Contents that are only its start may end within a character."""
    with _expecting_text(path):
        return codecs.getincrementaldecoder(encoding_of(contents))().decode(contents, is_whole)


def decode_lines(path: Path, file: BinaryIO, start: bytes) -> Iterator[str]:
    """Yield the lines of an open file whose first bytes are `start`."""
    with _expecting_text(path):
        yield from io.TextIOWrapper(file, encoding_of(start))


@contextmanager
def _expecting_text(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"'{path}' is not text in UTF-8 or UTF-16") from None


@contextmanager
def quietly() -> Iterator[None]:
    """Hide a decoder's warnings, under a lock, since all threads share Python's list of filters."""
    with _WARNING_FILTERS.mutex, warnings.catch_warnings(action="ignore"):
        yield

"""A model's bytes, on disk or in memory: its own file, and those that hold its weights."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..runtime.memory.mapped import pieces_of, release
from ..runtime.network import Array, ModelError
from ..runtime.network.limits import spend


class _InMemory:
    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)

    def view(self, start: int, size: int) -> Array:
        return np.frombuffer(self._data, np.uint8, size, start)

    def copy(self, start: int, size: int) -> Array:
        return self.view(start, size).copy()

    def whole(self) -> bytes:
        return self._data


class _OnDisk:
    """One mapping, which holds the only descriptor. It outlives the file's name."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._absolute = path, path.absolute()
        self._first_seen = os.fstat(file.fileno())
        self._bytes, self.size = np.memmap(file, np.uint8, "r"), self._first_seen.st_size

    def _was_written(self) -> bool:
        mapping: Any = self._bytes.base
        with suppress(OSError):  # it has been removed
            now = self._absolute.stat()
            same_file = os.path.samestat(now, self._first_seen)
            if same_file and now.st_mtime_ns != self._first_seen.st_mtime_ns:
                return True
        return bool(mapping.size() != self.size)

    def view(self, start: int, size: int) -> Array:
        if self._was_written():
            raise ModelError(f"'{self._path}' has been written to since it was loaded")
        return np.asarray(self._bytes)[start : start + size]

    def copy(self, start: int, size: int) -> Array:
        """In pieces, because mapped pages would count as memory besides their copy."""
        array, at = np.empty(size, np.uint8), 0
        for piece in pieces_of(self.view(start, size)):
            array[at : at + piece.size] = piece
            at += piece.size
        return array

    def release_pages(self) -> None:
        release(self._bytes)

    def whole(self) -> bytes:
        return self.view(0, self.size).tobytes()


Stored = _InMemory | _OnDisk


class Reader(io.RawIOBase):
    """A file object with a position of its own, which no other thread or process moves."""

    def __init__(self, stored: Stored) -> None:
        self._data, self._position = stored.view(0, stored.size), 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("the position lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        rest = self._data[self._position :]
        data = (rest if size < 0 else rest[:size]).tobytes()
        self._position += len(data)
        return data


class ModelFiles:
    """With `contents`, as `contents()` gives them, no disk is read and `path` is only a name."""

    def __init__(self, path: Path, contents: Mapping[str, bytes] | None = None) -> None:
        self.path = path
        self.is_on_disk = contents is None
        self.decoded = 0  # in the present reading
        self._mapped: dict[tuple[int, int], Stored] = {}
        self._opened: dict[str, Stored] = {
            name: _InMemory(data) for name, data in (contents or {}).items()
        }

    @property
    def model(self) -> Stored:
        return self._open(self.path.name, lambda: self.path)

    def with_model(self, contents: bytes) -> ModelFiles:
        """An edited model, which finds its weights where this one does."""
        files = ModelFiles(self.path)
        files._opened[self.path.name] = _InMemory(contents)
        return files

    @property
    def names(self) -> list[str]:
        """Of the files that have been read."""
        return list(self._opened)

    def weights(self, name: str) -> Stored:
        """A file that the model names."""
        return self._open(name, lambda: _confined(self.path, name))

    def _open(self, name: str, locate: Callable[[], Path]) -> Stored:
        """The file that the model calls `name`. `locate` says where on the disk it is."""
        if name in self._opened:
            return self._opened[name]
        if not self.is_on_disk:
            raise ModelError(f"'{self.path}' came without its file '{name}'")
        path = locate()
        try:
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                # A model may spell one file's name in many ways.
                identity = status.st_dev, status.st_ino
                if identity not in self._mapped:
                    contents = _OnDisk(path, file) if status.st_size else _InMemory(b"")
                    self._mapped[identity] = contents
            return self._opened.setdefault(name, self._mapped[identity])
        except OSError as error:
            raise ModelError(f"cannot read '{path}': {error.strerror}") from None

    def count_decoding(self, name: str, read: int, made: int) -> None:
        """Tensors may share their stored bytes, but each one that is decoded gets a copy."""
        self.decoded += read
        if self.decoded > 2 * sum(stored.size for stored in self._opened.copy().values()):
            spend("folded_bytes", made, f"decoding constants, up to '{name}',")

    def release_pages(self) -> None:
        """Once the weights are packed. What runs still read from the files is read in again."""
        for stored in self._mapped.values():
            if isinstance(stored, _OnDisk):
                stored.release_pages()

    def contents(self) -> dict[str, bytes]:
        """Of each file that has been read, by name."""
        return {name: stored.whole() for name, stored in self._opened.copy().items()}


def _homes(model: Path) -> list[Path]:
    """The model's folder, the one that it links to, and the blobs of a Hugging Face cache."""
    folder = model.parent.resolve()
    homes = [folder, model.resolve().parent]
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and "--" in repository.name:
            # Not resolved, or a link of that name could lead anywhere.
            homes += [repository / "blobs", repository.parent / "blobs"]
    return homes


def _confined(model: Path, name: str) -> Path:
    """A file in the model's folder, or a link from there to another of its homes."""
    named = Path(os.path.normpath(name))
    outside = ModelError(f"the weights file '{name}' lies outside the model's folder")
    if named.is_absolute() or ".." in named.parts:
        raise outside
    try:
        path = (model.parent / named).resolve()
        if not any(map(path.is_relative_to, _homes(model))):
            raise outside
        if path.is_file():  # opening a pipe would wait for ever
            return path
    except (OSError, RuntimeError, ValueError):  # a long name, a loop of links, a NUL
        pass
    raise ModelError(f"the weights file '{name}' is missing from '{model.parent}'")

"""Opens a model's own file and the files that hold its weights, on disk or in memory.

Each file is opened once and stays open, so that a later parse sees the same contents. The names of
weight files come from the model, which is not trusted, so they are confined to its folder.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path

import numpy as np

from ..runtime.network import Array, ModelError
from ..runtime.network.limits import spend
from .stored import InMemory, OnDisk, Stored, unreadable

# A mapping costs a descriptor, which a small tensor is not worth.
_LEAST_MAPPED = 1 << 20


class ModelFiles:
    """Model files are the open files of one model, by the names that the model uses for them.

    Given `contents`, in the form that `contents()` returns, no disk is read and `path` is only a
    name.
    """

    def __init__(self, path: Path, contents: Mapping[str, bytes] | None = None) -> None:
        self.path = path
        self.is_on_disk = contents is None
        self._decoded, self._may_map = 0, False
        self._by_identity: dict[tuple[int, int], Stored] = {}
        self._opened: dict[str, Stored] = {
            name: InMemory(data) for name, data in (contents or {}).items()
        }

    @property
    def model(self) -> Stored:
        return self._open(self.path.name, lambda: self.path)

    def with_model(self, contents: bytes) -> ModelFiles:
        """Return the files of an edited model, which finds its weights where this one does."""
        files = ModelFiles(self.path)
        files._opened[self.path.name] = InMemory(contents)
        return files

    def for_parsing(self, *, may_map: bool) -> ModelFiles:
        """Return the same open files, for one parse. A network that will run may map nothing."""
        files = copy(self)
        files._decoded, files._may_map = 0, may_map
        return files

    @property
    def opened(self) -> dict[str, Stored]:
        """Return the files that have been read, by name."""
        return self._opened.copy()

    def weights(self, name: str) -> Stored:
        """Return the weights file that the model calls `name`."""
        return self._open(name, lambda: _confined(self.path, name))

    def _open(self, name: str, locate: Callable[[], Path]) -> Stored:
        """Return the file that the model calls `name`. `locate` says where on the disk it is."""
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
                if identity not in self._by_identity:
                    contents = OnDisk(name, path, file) if status.st_size else InMemory(b"")
                    self._by_identity[identity] = contents
            return self._opened.setdefault(name, self._by_identity[identity])
        except OSError as error:
            raise unreadable(path, error) from None

    def constant(self, name: str, stored: Stored, start: int, size: int) -> Array:
        """Return the stored bytes of the tensor `name`.

        Tensors of the same byte range share them.
        """
        if isinstance(stored, InMemory):
            return stored.view(start, size)
        if self._may_map and size >= _LEAST_MAPPED:
            return np.asarray(stored.map(start, size))
        if not stored.is_in_memory(start, size):
            self.count_decoding(name, size, size)
        return np.asarray(stored.read(start, size))

    def count_decoding(self, name: str, read: int, made: int) -> None:
        """Count a copy of a tensor's bytes, and check the limit once the copies outgrow the files.

        Tensors may overlap in the file, but each one that is read or unpacked gets a copy.
        """
        self._decoded += read
        if self._decoded > 2 * sum(stored.size for stored in self.opened.values()):
            spend("folded_bytes", made, f"decoding constants, up to '{name}',")

    def contents(self) -> dict[str, bytes]:
        """Return the bytes of each file that has been read, by name."""
        return {name: stored.whole() for name, stored in self.opened.items()}


def _allowed_folders(model: Path) -> list[Path]:
    """Return the folders in which a model's weights may lie.

    These are its own folder, the one that it links to, and the blobs of a Hugging Face cache.
    """
    folder = model.parent.resolve()
    folders = [folder, model.resolve().parent]
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and "--" in repository.name:
            # These are not resolved, or a link named "blobs" could lead anywhere.
            folders += [repository / "blobs", repository.parent / "blobs"]
    return folders


def _confined(model: Path, name: str) -> Path:
    """Return the path of a weights file, which may be a link into another allowed folder."""
    named = Path(os.path.normpath(name))
    outside = ModelError(f"the weights file '{name}' lies outside the model's folder")
    if named.is_absolute() or ".." in named.parts:
        raise outside
    try:
        path = (model.parent / named).resolve()
        if not any(map(path.is_relative_to, _allowed_folders(model))):
            raise outside
        if path.is_file():  # Opening a pipe would wait for ever.
            return path
    # The name is too long, has a NUL, or leads into a loop of links.
    except (OSError, RuntimeError, ValueError):
        pass
    raise ModelError(f"the weights file '{name}' is missing from '{model.parent}'")

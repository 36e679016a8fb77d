"""Opens a model's own file and the files that hold its weights, on disk, in memory or packed.

Each file is opened once and stays open, so that a later parse sees the same contents. The names of
weight files come from the model, which is not trusted, so they are confined to its folder.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.network import Array, ModelError
from ..runtime.network.limits import spend
from .magic import container_kind, head_of
from .stored import InMemory, OnDisk, Stored, unreadable

if TYPE_CHECKING:
    from .containers import PackedFiles

# A mapping costs a descriptor, which a small tensor is not worth.
_LEAST_MAPPED = 1 << 20


def split_path(path: Path) -> tuple[Path, str]:
    """Return the file on disk that a path leads to, and the name within it if the path goes on."""
    if not os.path.lexists(path):
        for parent in filter(os.path.isfile, path.parents):
            return parent, path.relative_to(parent).as_posix()
    return path, ""


class _Source:
    """A source is the file that the user named, which is a model or a container of models."""

    def __init__(self, path: Path, contents: bytes | None) -> None:
        self.path, self.inner = split_path(path) if contents is None else (path, "")
        self._name, self._contents = path.name, contents
        self._by_identity: dict[tuple[int, int], Stored] = {}

    @cached_property
    def stored(self) -> Stored:
        if self._contents is None:
            return self.open(self._name, self.path)
        return InMemory(self._contents)

    @cached_property
    def container(self) -> PackedFiles | None:
        if container_kind(head_of(self.stored)):
            from .containers import PackedFiles  # It imports the archives' slow modules.

            return PackedFiles(self.path, self.stored)
        if self.inner:
            raise ModelError(f"'{self.path}' is no archive, so it has no '{self.inner}' in it")
        return None

    def open(self, name: str, path: Path) -> Stored:
        """Return a file on the disk, which the model calls `name`."""
        try:
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                # A model may spell one file's name in many ways.
                identity = status.st_dev, status.st_ino
                if identity not in self._by_identity:
                    contents = OnDisk(name, path, file) if status.st_size else InMemory(b"")
                    self._by_identity[identity] = contents
            return self._by_identity[identity]
        except OSError as error:
            raise unreadable(path, error) from None


class ModelFiles:
    """Model files are the open files of one model, by the names that the model uses for them.

    `path` may be a container's, or lead into one. Given `contents`, in the form that `contents()`
    returns, no disk is read and `path` is only a name.
    """

    def __init__(self, path: Path, contents: Mapping[str, bytes] | None = None) -> None:
        self.path = path
        self.is_on_disk = contents is None
        self._decoded, self._may_map = 0, False
        given = dict(contents or {})
        self._source = _Source(path, None if contents is None else given.pop(path.name))
        self._opened: dict[str, Stored] = {name: InMemory(data) for name, data in given.items()}

    @property
    def model(self) -> Stored:
        name, source = self.path.name, self._source
        if name not in self._opened:
            packed = source.container and source.container.open(self.member, name)
            self._opened.setdefault(name, packed or source.stored)
        return self._opened[name]

    @property
    def size(self) -> int:
        """Return the bytes of the open files. One that has several names counts once."""
        return sum(stored.size for stored in set(self.opened.values()))

    @property
    def source(self) -> Path:
        """Return the file on disk, which is the container if the model is packed."""
        return self._source.path

    @property
    def member(self) -> str:
        """Return the model's name in its container, or "" for a model that is not packed."""
        container = self._source.container
        return container.choose(self._source.inner) if container else ""

    @property
    def members(self) -> list[str]:
        """Return the names of all the models in the container, if there is one."""
        return self._source.container.models if self._source.container else []

    @property
    def choices(self) -> list[str]:
        """Return the names of a container's models, if there are several and none is chosen."""
        return self.members if len(self.members) > 1 and not self._source.inner else []

    def with_model(self, contents: bytes) -> ModelFiles:
        """Return the files of an edited model, which finds its weights where this one does."""
        files = copy(self)
        files._opened = self._opened | {self.path.name: InMemory(contents)}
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

    def packed(self, name: str) -> Stored | None:
        """Return a file that lies beside the model in its container, if there is one."""
        container = self._source.container
        if container is None:
            return None
        member = self.member
        found = container.open(posixpath.join(posixpath.dirname(member), name), name)
        # Each model of a .litertlm file calls its own section of weights by the same name.
        return found or container.open(f"{posixpath.splitext(member)[0]}.{name}", name)

    def weights(self, name: str) -> Stored:
        """Return the weights file that the model calls `name`."""
        if name not in self._opened:
            self._opened.setdefault(name, self.packed(name) or self._beside_source(name))
        return self._opened[name]

    def _beside_source(self, name: str) -> Stored:
        if not self.is_on_disk:
            raise ModelError(f"'{self.path}' came without its file '{name}'")
        return self._source.open(name, _confined(self._source.path, name))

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

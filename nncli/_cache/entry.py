"""One model's entry in the network cache: what it depends on, and how it is read and written.

The key covers the options, the backends' weight layouts and nncli's own code, so an entry needs no
format version. The model's files are checked by their contents, and never by a timestamp.
"""

from __future__ import annotations

import json
import os
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from xxhash import xxh3_128

from ..parsers import Request
from ..parsers.stored import Stored
from ..runtime.backends import Backend
from ..runtime.backends.cpu import executor
from ..runtime.memory.store import WeightStore
from ..runtime.network import Model, ModelError
from ..runtime.network.errors import CacheWarning
from ..runtime.network.layers.deferred import Deferred
from ..runtime.options import Options
from . import entry_file, objects
from .entry_file import Header, NewFile
from .folder import entry_path, mark_used, trim
from .permissions import is_too_open, mode_for_new_entry

# These folders have the code that decides what an entry holds.
_SOURCES = "_cache", "parsers", "runtime"


class Entry:
    def __init__(self, folder: Path, request: Request, purpose: str) -> None:
        self._folder, self._request, self._purpose = folder, request, purpose

    def read(
        self, options: Options, backends: Sequence[Backend], store: WeightStore
    ) -> Model | None:
        """Return the model and give its packed weights to the store, if the entry is current."""
        key = self._key(options, backends)
        path = entry_path(self._folder, key)
        try:
            status, found = path.stat(), entry_file.mapped(path)
        except OSError:  # If the fault lasts, `write` will warn of it.
            return None
        if found is None or found[0]["key"] != key or not self._has_same_files(found[0]):
            return None
        if is_too_open(status, map(self._file, found[0]["files"])):
            return None
        try:
            model, packed = objects.load(found[1], self._file)
        except pickle.UnpicklingError:
            return None
        store.restore(packed)
        mark_used(path)
        return cast(Model, model)

    def write(
        self, options: Options, backends: Sequence[Backend], store: WeightStore, model: Model
    ) -> None:
        """Save the model and its packed weights, or warn of what prevents that."""
        if cause := self._refusal(model):
            return self._warn(cause)
        keeps_packed = all(backend.weight_layout is not None for backend in backends)
        parts = objects.dump((model, store.derived_from(model.graph) if keeps_packed else []))
        files = self._request.files.opened
        header: Header = {
            "key": self._key(options, backends),
            "model": str(self._request.path),
            "files": {name: stored.digest() for name, stored in files.items()},
        }
        new = NewFile(header, parts)
        most = options.limits.cache_bytes
        if new.size > most:
            return self._warn(f"it needs {new.size:,} bytes, and the limit cache_bytes is {most:,}")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            trim(self._folder, most - new.size)
            mode = mode_for_new_entry(files.values(), self._folder)
            new.save(entry_path(self._folder, header["key"]), mode)
            trim(self._folder, most)  # Others may have written meanwhile.
        except OSError as error:
            self._warn(error.strerror or str(error))
        return None

    def _warn(self, cause: str) -> None:
        message = f"'{self._request.path.name}' is not cached in '{self._folder}': {cause}"
        warnings.warn(message, CacheWarning, stacklevel=2)

    def _refusal(self, model: Model) -> str | None:
        for name in self._request.operators.used:
            return f"its operator {name} is your own code, whose changes nncli cannot see"
        for node in model.graph.walk():
            if isinstance(node.layer, Deferred):
                return f"the layers of node '{node.name}' ({node.kind}) depend on each run's data"
        return None

    def _key(self, options: Options, backends: Sequence[Backend]) -> str:
        """Return a hash of all that the entry depends on, except the contents of files.

        A file is known by its path, so that a new version of it replaces the old one's entry.
        """
        request, limits = self._request, replace(options.limits, cache_bytes=0)
        is_on_disk = request.files.is_on_disk
        facts = (
            str(request.path) if is_on_disk else request.files.model.digest(),
            request.signature,
            sorted(request.operators),
            self._purpose,
            repr(replace(options, threads=0, strict=False, device=None, limits=limits)),
            [backend.weight_layout for backend in backends],
            _version(),
        )
        return xxh3_128(json.dumps(facts).encode()).hexdigest()

    def _has_same_files(self, header: Header) -> bool:
        try:
            return all(
                self._file(name).digest() == digest for name, digest in header["files"].items()
            )
        except ModelError:  # The parser will report it, if the model still names that file.
            return False

    def _file(self, name: str) -> Stored:
        files = self._request.files
        return files.model if name == files.path.name else files.weights(name)


@cache
def _version() -> str:
    """Return a hash of nncli's code, since a checkout changes under one version number."""
    package = Path(__file__).parents[1]
    digest = xxh3_128(f"{sys.version} {np.__version__}".encode())
    sources = [path for name in _SOURCES for path in sorted(_modules_in(package / name))]
    for path in (*sources, executor.__file__):
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


def _modules_in(folder: Path | str) -> Iterator[str]:
    """Yield the paths of the Python files. `Path.rglob` would take longer than hashing them."""
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _modules_in(entry.path)

"""The network cache: a folder of optimized graphs with their packed weights.

A cached load maps one file, and skips parsing, optimizing and packing. The cache is off by default,
so the modules that read and write it are imported only when it is on.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from ..parsers import Request
    from .entry import Entry

CacheFolder: TypeAlias = str | os.PathLike[str] | None
VARIABLE = "NNCLI_CACHE"


def cache_folder(given: CacheFolder) -> Path | None:
    """Return the cache's folder, or None if it is off, as an empty name makes it."""
    name = os.environ.get(VARIABLE, "") if given is None else os.fspath(given)
    return Path(os.path.expanduser(name)).absolute() if name else None


def entry_for(request: Request, folder: CacheFolder, purpose: str = "run") -> Entry | None:
    """Return a model's entry, or None if the cache is off.

    A model has an entry for each purpose that it is transformed for.
    """
    if (found := cache_folder(folder)) is None:
        return None
    from .entry import Entry

    return Entry(found, request, purpose)

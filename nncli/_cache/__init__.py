"""The network cache: a folder of optimized networks with their packed weights."""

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
    """An empty name turns the cache off."""
    name = os.environ.get(VARIABLE, "") if given is None else os.fspath(given)
    return Path(os.path.expanduser(name)).absolute() if name else None


def entry_for(request: Request, folder: CacheFolder, purpose: str = "run") -> Entry | None:
    """None if the cache is off. A model has an entry for each purpose that it is rewritten for."""
    if (found := cache_folder(folder)) is None:
        return None
    from .entry import Entry

    return Entry(found, request, purpose)

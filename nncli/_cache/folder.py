"""Names the files of a network cache, and evicts the least recently used.

Several processes may share the folder, so there is no index to lock: a file's time of change
records its last use. Files with other names are left alone.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..runtime.host.system import remove_unless_open

_WHOLE, _PARTIAL = ".network", ".partial"
_NAME = re.compile(rf"[0-9a-f]{{32}}({re.escape(_WHOLE)}|-[0-9a-f]{{16}}{re.escape(_PARTIAL)})")
# A partial file that has not grown for so long was left by a process that was killed.
_ABANDONED_SECONDS = 600


class CachedFile(NamedTuple):
    used: float
    size: int
    path: Path

    @property
    def is_partial(self) -> bool:
        return self.path.suffix == _PARTIAL


def entry_path(folder: Path, key: str) -> Path:
    return folder / f"{key}{_WHOLE}"


def partial_path(entry: Path) -> Path:
    return entry.with_name(f"{entry.stem}-{os.urandom(8).hex()}{_PARTIAL}")


def files_in(folder: Path) -> list[CachedFile]:
    """Return the cache's files, with the most recently used first."""
    files = []
    for name in filter(_NAME.fullmatch, os.listdir(folder) if folder.exists() else ()):
        with suppress(FileNotFoundError):  # Another process has just removed it.
            status = (folder / name).stat()
            files.append(CachedFile(status.st_mtime, status.st_size, folder / name))
    return sorted(files, reverse=True)


def mark_used(path: Path) -> None:
    with suppress(OSError):  # A cache may be read-only.
        os.utime(path)


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the files that were used longest ago. A process that has one mapped keeps it."""
    total = 0
    for file in files_in(folder):
        is_abandoned = file.is_partial and time.time() - file.used > _ABANDONED_SECONDS
        total += 0 if is_abandoned else file.size
        if is_abandoned or total > most_bytes:
            remove_unless_open(file.path)

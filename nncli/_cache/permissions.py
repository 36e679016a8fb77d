"""Chooses and checks the file modes of cache entries.

An entry holds a model's weights, so it may allow nobody more than the model's files do.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ..parsers.stored import OnDisk, Stored
from ..runtime.host.system import HAS_FILE_MODES, group_of_new_files, has_access_list

_READ_AND_WRITE = 0o666
_NOT_THE_OWNER = stat.S_IRWXG | stat.S_IRWXO


def mode_for_new_entry(files: Iterable[Stored], folder: Path) -> int:
    """Return the mode to create an entry with. The umask may narrow it further."""
    if not HAS_FILE_MODES:
        return _READ_AND_WRITE
    mode = _widest_mode(files, group_of_new_files(folder))
    # The users whom a folder's default ACL names would be given the group's bits.
    return mode & ~stat.S_IRWXG if has_access_list(folder) else mode


def is_too_open(entry: os.stat_result, files: Iterable[Stored]) -> bool:
    """Return whether the model has been made more private since the entry was saved."""
    on_disk = [file for file in files if isinstance(file, OnDisk)]
    allowed = _widest_mode(on_disk, entry.st_gid)
    return HAS_FILE_MODES and bool(entry.st_mode & _NOT_THE_OWNER & ~allowed)


def _widest_mode(files: Iterable[Stored], group: int | None) -> int:
    """Return the widest mode that all the files allow an entry of this group, if known.

    The entry's owner has read the model, and so may always read the entry.
    """
    mode = _READ_AND_WRITE
    for file in files:
        mode &= _allowed_by(file, group)
    return mode | stat.S_IRUSR


def _allowed_by(file: Stored, group: int | None) -> int:
    if not isinstance(file, OnDisk):  # Bytes do not say who may see them.
        return stat.S_IRWXU
    status = os.fstat(file.fileno())
    owner = status.st_mode & stat.S_IRWXU
    if has_access_list(file.fileno()):  # Then the mode does not show who is shut out.
        return owner
    if status.st_gid == group:
        return status.st_mode
    # Anyone may be in one group and not in the other, so all get what both classes have.
    common = status.st_mode >> 3 & status.st_mode & stat.S_IRWXO
    return owner | common << 3 | common

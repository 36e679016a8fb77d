"""This module holds what Linux, macOS and Windows do differently, so that no other has to ask.

`backends/cpu/native/system.h` does the same for C++.
"""

import errno
import mmap
import os
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import NoReturn

# On Windows a file takes its permissions from its folder, and a mode only makes it read-only.
HAS_FILE_MODES = sys.platform != "win32"
# Windows has no pread, so threads there must lock a file's position.
_SEEKING = Lock()


def after_fork(renew: Callable[[], None]) -> None:
    """Have every forked child call `renew` first. Windows does not fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=renew)


def drop_pages(mapping: mmap.mmap, start: int, size: int) -> None:
    """Release a range of a mapped file's pages from memory. Windows trims them by itself."""
    if sys.platform != "win32":
        mapping.madvise(mmap.MADV_DONTNEED, start, size)


def read_at(descriptor: int, target: memoryview, start: int) -> int:
    """Fill the target from an offset in a file, on any thread, and return the bytes read."""
    count = 0
    while count < len(target):
        if sys.platform == "win32":
            with _SEEKING:
                os.lseek(descriptor, start + count, os.SEEK_SET)
                data = os.read(descriptor, len(target) - count)
            more = len(data)
            target[count : count + more] = data
        else:
            more = os.preadv(descriptor, [target[count:]], start + count)
        if not more:
            break
        count += more
    return count


def group_of_new_files(folder: Path) -> int | None:
    """Return the group that a new file in the folder gets, or None if that is not certain.

    Some systems give the folder's group, and some the process's.
    """
    if sys.platform == "win32":
        return None
    status = folder.stat()
    is_inherited = sys.platform == "darwin" or status.st_mode & stat.S_ISGID
    return status.st_gid if is_inherited or status.st_gid == os.getegid() else None


def has_access_list(file: Path | int) -> bool:
    """Return whether the file has a POSIX ACL, which only Linux shows."""
    if sys.platform != "linux":
        return False
    try:
        return any(name.startswith("system.posix_acl") for name in os.listxattr(file))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return False


def processor_count() -> int:
    """Count the processors that the process may run on.

    A Mac's efficiency cores are left out, since they would hold the others up.
    """
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    if sys.platform == "darwin" and (count := _sysctl("hw.perflevel0.physicalcpu")):
        return count
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def _sysctl(name: str) -> int:
    """Return one of macOS's integer settings, or 0 if there is none of that name."""
    import ctypes

    value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    arguments = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) else value.value


def remove_unless_open(path: Path) -> None:
    """Delete a file, unless Windows refuses because a process has it mapped.

    On other systems the mapping outlives the name.
    """
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        if sys.platform != "win32":
            raise


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with a program, which takes over its streams, Ctrl-C and exit status."""
    if sys.platform == "win32":  # On Windows, exec leaves the shell without a process to wait for.
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # The console signals the child too.
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], list(command), environment)

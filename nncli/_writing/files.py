"""Write output files atomically, so that they appear whole or not at all.

The contents go to a hidden file beside the target, which is renamed when it is complete. A pipe or
a device cannot be replaced, so it gets them from a buffer in one piece.
"""

import errno
import io
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._reading import was_read
from ..runtime.network import InputError

_STDOUT, _STDERR = 1, 2


class _CheckedWriter(io.BufferedWriter):
    def fileno(self) -> int:
        """Hide the descriptor, or NumPy and Pillow would use it and miss short writes."""
        raise io.UnsupportedOperation

    def sync(self) -> None:
        self.flush()
        os.fsync(super().fileno())


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe, a device, stdout or stderr, which cannot be replaced."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or _descriptor(path) is not None


def is_stdout(path: Path) -> bool:
    return _descriptor(path) == _STDOUT


def check_writable(path: Path) -> None:
    """Fail now as `writing` would, and leave nothing behind."""
    if not is_stream(path):
        with explaining_writes(path), _draft(path):
            pass


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file whose contents reach the path once they are complete."""
    with explaining_writes(path):
        if is_stream(path):
            buffer = io.BytesIO()
            yield buffer
            descriptor = _descriptor(path)  # Opening it again would undo the shell's >>.
            with open(descriptor or path, "wb", closefd=descriptor is None) as stream:
                stream.write(buffer.getbuffer())
            return
        with _draft(path) as (file, draft, target):
            yield file
            file.sync()
            file.close()  # Windows renames no open file.
            draft.replace(target)


def make_folder(path: Path) -> None:
    with explaining_writes(path):
        path.mkdir(parents=True, exist_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def _descriptor(path: Path) -> int | None:
    for descriptor in (_STDOUT, _STDERR):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def explaining_writes(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write '{path}': {error.strerror or error}") from None


@contextmanager
def _draft(path: Path) -> Iterator[tuple[_CheckedWriter, Path, Path]]:
    """Create a file, and yield it with its path and that of the file which it is to replace."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        folder = target.parent if path.parent.is_dir() else path.parent
        raise InputError(f"cannot write '{path}': there is no folder '{folder}'")
    if was_read(target):
        raise InputError(f"cannot write '{path}': this command reads it; name another file")
    permissions = _permissions(target)
    draft = target.with_name(f".nncli-{os.urandom(6).hex()}.partial")
    try:
        with _CheckedWriter(io.FileIO(draft, "x")) as file:
            if permissions is not None:
                with suppress(OSError):  # Some file systems have none.
                    draft.chmod(permissions)
            yield file, draft, target
    finally:
        with suppress(OSError):
            draft.unlink()


def _permissions(target: Path) -> int | None:
    """Return the permissions of the file to be replaced, or None if there is none.

    Renaming would ignore the file's write protection, so that is checked here.
    """
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return mode & 0o777


def form_of(path: Path, suffixes: Sequence[str]) -> str:
    """Return the suffix to write. A pipe or device, such as /dev/stdout, defaults to the first."""
    if path.suffix.lower() in suffixes:
        return path.suffix.lower()
    if is_stream(path):
        return suffixes[0]
    listed = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
    raise InputError(f"'{path}' must end in {listed}")


def check_output(path: Path, suffixes: Sequence[str]) -> Path:
    form_of(path, suffixes)
    check_writable(path)
    return path


def takes_stdout(paths: Iterable[Path | None]) -> bool:
    """Return whether any of the files goes to stdout, so that no report may be mixed into it."""
    return any(path and is_stdout(path) for path in paths)

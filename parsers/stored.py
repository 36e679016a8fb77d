"""Reads one file of a model, so that its bytes are the same each time that they are read.

A network reads some weights again long after it was loaded, when the file may have been
overwritten. So a file on disk is read with `pread` in chunks, each with a checksum, and a change
raises an error.
"""

from __future__ import annotations

import io
import mmap
import os
import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from ..runtime.host.system import read_at
from ..runtime.network import Array, ModelError
from ..runtime.network.file_weights import FileBytes

# Each chunk of a file has a checksum of its own, so a small read checks little besides itself.
CHUNK_BYTES = 1 << 14
# This many bytes are read at once, so they are still in the processor's cache for their checksums.
_PIECE = 64 * CHUNK_BYTES
_KEPT_CHUNKS = 64


class InMemory:
    """An in-memory file has bytes that cannot change, so it needs no checksums."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self.size = data, len(data)

    def view(self, start: int, size: int) -> Array:
        return np.frombuffer(self._data, np.uint8, size, start)

    def copy(self, start: int, size: int) -> Array:
        return self.view(start, size).copy()

    def whole(self) -> bytes:
        return bytes(self._data)

    def part(self, name: str, start: int, size: int) -> InMemory:
        return InMemory(memoryview(self._data)[start : start + size])

    def digest(self) -> str:
        return xxh3_128_hexdigest(self._data)


class OnDisk:
    """An on-disk file stays open and outlives its name. A read of changed bytes raises ModelError.

    A mapping could not promise that: it shows every write, and a page that is cut off raises
    SIGBUS. Nor could a timestamp, which a quick write leaves as it was. So bytes are copied out
    of the file, and the copy is checked against the checksum of their first reading.
    """

    def __init__(
        self, name: str, path: Path, file: BinaryIO | OnDisk, span: range | None = None
    ) -> None:
        """Open a file, or only the `span` of its bytes that an archive's member takes."""
        self.name, self._path, self._descriptor = name, path, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.status: os.stat_result = (
            file.status if isinstance(file, OnDisk) else os.fstat(self._descriptor)
        )
        span = range(self.status.st_size) if span is None else span
        self._origin, self.size = span.start, len(span)
        # A chunk that has not been read yet has a zero.
        self._checksums = np.zeros(-(-self.size // CHUNK_BYTES), np.uint64)
        self._alive = weakref.WeakValueDictionary[tuple[int, int], FileBytes]()

    def fileno(self) -> int:
        return self._descriptor

    def copy(self, start: int, size: int) -> Array:
        array = np.empty(size, np.uint8)
        self._fill(array.data, start)
        return array

    def whole(self) -> bytes:
        return self.copy(0, self.size).tobytes()

    def part(self, name: str, start: int, size: int) -> OnDisk:
        start += self._origin
        return OnDisk(name, self._path, self, range(start, start + size))

    def digest(self) -> str:
        """Return a hash of the whole file, as it was when each part was first read."""
        buffer = memoryview(bytearray(_PIECE))
        for start in range(0, self.size, _PIECE):
            if not self._checksums[start // CHUNK_BYTES : (start + _PIECE) // CHUNK_BYTES].all():
                self._read_chunks(buffer[: self.size - start], start)
        return xxh3_128_hexdigest(self._checksums.data)

    def is_in_memory(self, start: int, size: int) -> bool:
        """Tell whether `read` would find these bytes without copying them."""
        return (start, size) in self._alive

    def read(self, start: int, size: int) -> FileBytes:
        """Return a private copy, which all that ask share for as long as any of them holds it."""
        found = self._alive.get((start, size))
        if found is None:
            found = FileBytes.empty(self, start, size)
            self._fill(found.data, start)
            found.flags.writeable = False
            self._alive[start, size] = found
        return found

    def map(self, start: int, size: int) -> FileBytes:
        """Return bytes that cost nothing until they are touched, and that nothing checks."""
        self._check_status()
        return FileBytes.mapped(self, start, size, self._mapping, self._origin)

    @cached_property
    def _mapping(self) -> mmap.mmap:
        try:
            return mmap.mmap(self._descriptor, self.status.st_size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unreadable(self._path, error) from None

    def _fill(self, target: memoryview, start: int) -> None:
        """Read whole chunks straight into the target, and the partial ones through a buffer."""
        while target:
            skipped = start % CHUNK_BYTES
            if skipped or len(target) < CHUNK_BYTES:
                chunk = memoryview(bytearray(min(CHUNK_BYTES, self.size - start + skipped)))
                self._read_chunks(chunk, start - skipped)
                count = min(len(target), CHUNK_BYTES - skipped)
                target[:count] = chunk[skipped : skipped + count]
            else:
                count = min(len(target) // CHUNK_BYTES * CHUNK_BYTES, _PIECE)
                self._read_chunks(target[:count], start)
            target, start = target[count:], start + count

    def _read_chunks(self, target: memoryview, start: int) -> None:
        try:
            count = read_at(self._descriptor, target, self._origin + start)
        except OSError as error:
            raise unreadable(self._path, error) from None
        found = [
            xxh3_64_intdigest(target[at : at + CHUNK_BYTES]) for at in range(0, count, CHUNK_BYTES)
        ]
        known = self._checksums[start // CHUNK_BYTES :][: len(found)]
        earlier = known.tolist()
        pairs = zip(earlier, found, strict=True)
        if count < len(target) or any(old not in (0, new) for old, new in pairs):
            raise self._changed()
        if 0 in earlier:
            self._check_status()
            known[:] = found

    def _check_status(self) -> None:
        """Check the file's size and time, since bytes never read before have no checksum."""
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise self._changed()

    def _changed(self) -> ModelError:
        return ModelError(f"'{self._path}' has been written to since it was loaded; load it again")


Stored = InMemory | OnDisk


def unreadable(path: Path, error: OSError) -> ModelError:
    return ModelError(f"cannot read '{path}': {error.strerror}")


class BufferedBytes:
    """Buffered bytes are a file's bytes by slices, for a parser that reads many short fields.

    `chunk(index)` returns one whole chunk, and keeps the latest ones. Outside the file it is empty.
    """

    def __init__(self, stored: Stored) -> None:
        self.stored, self.size = stored, stored.size
        self.chunk: Callable[[int], memoryview] = lru_cache(_KEPT_CHUNKS)(partial(_chunk, stored))

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> memoryview:
        start, stop, _ = part.indices(self.size)
        index, skipped = divmod(start, CHUNK_BYTES)
        if skipped + stop - start > CHUNK_BYTES:
            return self.stored.copy(start, stop - start).data
        return self.chunk(index)[skipped : skipped + stop - start]


def _chunk(stored: Stored, index: int) -> memoryview:
    start = index * CHUNK_BYTES
    if not 0 <= start < stored.size:
        return memoryview(b"")
    return stored.copy(start, min(CHUNK_BYTES, stored.size - start)).data.toreadonly()


class StoredReader(io.RawIOBase):
    """A stored reader is a file object whose position no other thread or process moves."""

    def __init__(self, stored: Stored) -> None:
        self._data, self._position = BufferedBytes(stored), 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("the position lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = bytes(self._data[self._position : None if size < 0 else self._position + size])
        self._position += len(data)
        return data

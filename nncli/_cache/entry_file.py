"""The file format of a cache entry, which is made to be mapped.

A file has a digest of all that follows, the header's length, the header, and parts. The header is
JSON, and its "parts" gives each one's offset after the header, and its size. Kernels read the parts
where they lie, so each is aligned as it was in memory.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_128

from ..runtime.host.system import drop_pages
from ..runtime.memory.layout import ALIGNMENT
from ..runtime.memory.owners import address_of
from ..runtime.network import Array
from .folder import partial_path

Header: TypeAlias = dict[str, Any]

_DIGEST_BYTES = 16
_LENGTH = struct.Struct("<Q")
_HEADER_START = _DIGEST_BYTES + _LENGTH.size
_PIECE = 1 << 22


def _digest_of(mapping: mmap.mmap) -> bytes:
    """Hash a mapped file, dropping each piece's pages so that they do not add up in memory."""
    digest, data = xxh3_128(), memoryview(mapping)
    for start in range(0, len(data), _PIECE):
        digest.update(data[max(start, _DIGEST_BYTES) : start + _PIECE])
        drop_pages(mapping, start, _PIECE)
    return digest.digest()


class NewFile:
    """A new file is an entry that is laid out, so that its size is known before it is saved."""

    def __init__(self, header: Header, parts: Sequence[Array]) -> None:
        spans, body, end = [], [], 0
        for part in parts:
            gap = (address_of(part) - end) % ALIGNMENT
            body += [np.zeros(gap, np.uint8), part]
            spans.append((end + gap, part.size))
            end += gap + part.size
        text = json.dumps(header | {"parts": spans}).encode()
        text += b" " * (-(_HEADER_START + len(text)) % ALIGNMENT)
        self._contents = [np.frombuffer(_LENGTH.pack(len(text)) + text, np.uint8), *body]
        self.size = _HEADER_START + len(text) + end

    def save(self, path: Path, mode: int) -> None:
        """Write the file, whose name appears only once it is whole.

        The digest covers a loss of power. The file has its mode from the start, since whoever opens
        it early could read on later.
        """
        partial, digest = partial_path(path), xxh3_128()
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.seek(_DIGEST_BYTES)
                for data in self._contents:
                    digest.update(data.data)
                    file.write(data.data)
                file.seek(0)
                file.write(digest.digest())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def mapped(path: Path) -> tuple[Header, list[Array]] | None:
    """Map an entry and return its header and parts, or None if it is damaged."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _HEADER_START:
            return None
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if _digest_of(mapping) != mapping[:_DIGEST_BYTES]:
        return None
    data: Array = np.ndarray(len(mapping), np.uint8, mapping)
    end = _HEADER_START + _LENGTH.unpack_from(data.data, _DIGEST_BYTES)[0]
    header = json.loads(data[_HEADER_START:end].tobytes())
    return header, [data[end + start : end + start + size] for start, size in header["parts"]]


def model_of(path: Path) -> str | None:
    """Return the path of an entry's model, or None if the entry is damaged or gone."""
    with suppress(OSError):
        if found := mapped(path):
            return str(found[0]["model"])
    return None

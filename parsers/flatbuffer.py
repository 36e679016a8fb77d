"""Reads flatbuffer tables by field number, and checks every offset against the file's size.

The `flatbuffers` library needs the whole file in memory or mapped, and believes every offset.
This reader takes its bytes from the few chunks that the tables lie in, so the weights between
them are neither mapped nor copied. A parse makes thousands of small reads, so each one unpacks
straight from its chunk.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from struct import Struct
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..runtime.network import Array
from .stored import CHUNK_BYTES, BufferedBytes

Bytes: TypeAlias = memoryview | BufferedBytes

_INTEGERS = {code: Struct("<" + code) for code in "bBHiIqQ"}
_UINT16, _INT32, _UINT32 = _INTEGERS["H"], _INTEGERS["i"], _INTEGERS["I"]
# No table of the schema has more fields than this.
_MOST_FIELDS = 32
_VTABLE_ENTRIES = [Struct(f"<{count}H") for count in range(_MOST_FIELDS + 1)]
# Offsets may lead to the same bytes, but a file may unpack to only this many times its size.
_MOST_SHARING = 16


class DamageError(Exception):
    """The file contradicts itself. Whoever catches this adds the file's name."""


def check_span(data: Bytes, start: int, size: int) -> None:
    if start < 0 or start + size > len(data):
        raise DamageError("it points past its own end, so it may be cut short")


def span(data: Bytes, start: int, size: int) -> memoryview:
    check_span(data, start, size)
    return data[start : start + size]


def _unpack(data: BufferedBytes, layout: Struct, start: int) -> tuple[Any, ...]:
    try:
        return layout.unpack_from(data.chunk(start // CHUNK_BYTES), start % CHUNK_BYTES)
    except struct.error:  # The bytes run into the next chunk, or lie outside the file.
        return layout.unpack(span(data, start, layout.size))


@lru_cache(64)
def _int32_vector(count: int) -> Struct:
    return Struct(f"<{count}i")


class FlatTable:
    """A flat table is one table of a flatbuffer. An absent field reads as zero, empty or None."""

    __slots__ = ("_allowance", "_offsets", "data", "position")

    def __init__(
        self, data: BufferedBytes, pointer: int = 0, allowance: list[int] | None = None
    ) -> None:
        """Open the table that the offset at `pointer` leads to, which by default is the root.

        The tables of a vector share their parent's `allowance` of bytes to unpack.
        """
        self._allowance = allowance or [_MOST_SHARING * data.size]
        self.data = data
        self.position: int = pointer + _unpack(data, _UINT32, pointer)[0]
        vtable = self.position - _unpack(data, _INT32, self.position)[0]
        # A vtable starts with its own size and its table's, and then has an entry for each field.
        count = min(max(_unpack(data, _UINT16, vtable)[0] // 2 - 2, 0), _MOST_FIELDS)
        self._offsets: tuple[int, ...] = _unpack(data, _VTABLE_ENTRIES[count], vtable + 4)

    def place(self, field: int) -> int:
        """Return where the field lies in the data, or 0 if it is absent."""
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self.position + offset

    @property
    def fields(self) -> list[int]:
        """Return the numbers of the fields that are present."""
        return [number for number, offset in enumerate(self._offsets) if offset]

    def vector(self, field: int) -> tuple[int, int]:
        """Return where a vector's elements start, and their number."""
        at = self.place(field)
        if not at:
            return 0, 0
        at += _unpack(self.data, _UINT32, at)[0]
        return at + 4, _unpack(self.data, _UINT32, at)[0]

    def _spend(self, start: int, size: int) -> None:
        """Count bytes that become Python objects against the allowance."""
        self._allowance[0] -= size
        if self._allowance[0] < 0:
            check_span(self.data, start, size)
            raise DamageError("its tables point to the same data over and over")

    def integer(self, field: int, code: str = "i") -> int:
        """Return an integer whose width and sign `code` gives, as in the struct module."""
        at = self.place(field)
        value: int = at and _unpack(self.data, _INTEGERS[code], at)[0]
        return value

    def scalar(self, field: int, dtype: DTypeLike) -> Any:
        """Return a field that is present, as a NumPy scalar."""
        return np.frombuffer(span(self.data, self.place(field), np.dtype(dtype).itemsize), dtype)[0]

    def raw(self, field: int) -> memoryview:
        return span(self.data, *self.vector(field))

    def text(self, field: int) -> str:
        start, size = self.vector(field)
        self._spend(start, size)
        return str(span(self.data, start, size), "utf-8", "replace")

    def strings(self, field: int) -> list[bytes]:
        start, count = self.vector(field)
        self._spend(start, 4 * count)
        found = []
        for pointer in range(start, start + 4 * count, 4):
            at = pointer + _unpack(self.data, _UINT32, pointer)[0]
            size = _unpack(self.data, _UINT32, at)[0]
            self._spend(at + 4, size)
            found.append(bytes(span(self.data, at + 4, size)))
        return found

    def array(self, field: int, dtype: DTypeLike) -> Array:
        start, count = self.vector(field)
        return np.frombuffer(span(self.data, start, count * np.dtype(dtype).itemsize), dtype)

    def integers(self, field: int) -> tuple[int, ...]:
        start, count = self.vector(field)
        if not count:
            return ()
        self._spend(start, 4 * count)
        return _unpack(self.data, _int32_vector(count), start)

    def table(self, field: int) -> FlatTable | None:
        at = self.place(field)
        return FlatTable(self.data, at) if at else None

    def tables(self, field: int) -> list[FlatTable]:
        start, count = self.vector(field)
        check_span(self.data, start, 4 * count)
        self._spend(start, 4 * count)
        return [FlatTable(self.data, start + 4 * index, self._allowance) for index in range(count)]

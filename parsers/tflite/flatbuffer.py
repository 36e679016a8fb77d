"""Reads flatbuffer tables by field number, checking every offset against the file's size."""

from __future__ import annotations

from struct import unpack
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ...runtime.network import Array
from ..stored import BufferedBytes

Bytes: TypeAlias = memoryview | BufferedBytes

_WIDTHS = {"b": 1, "B": 1, "H": 2, "i": 4, "I": 4, "Q": 8}
# No table of the schema has more.
_MOST_FIELDS = 32
# How many times over a file's bytes may be read through offsets that lead to the same place.
_MOST_SHARING = 16


class DamageError(Exception):
    """The file contradicts itself. The catcher adds the file's name."""


def check_span(data: Bytes, start: int, size: int) -> None:
    if start < 0 or start + size > len(data):
        raise DamageError("it points past its own end, so it may be cut short")


def span(data: Bytes, start: int, size: int) -> memoryview:
    check_span(data, start, size)
    return data[start : start + size]


def _number(data: Bytes, code: str, at: int) -> Any:
    return unpack("<" + code, span(data, at, _WIDTHS[code]))[0]


class FlatTable:
    """An absent field reads as zero, empty or None."""

    __slots__ = ("_allowance", "_offsets", "data", "position")

    def __init__(self, data: Bytes, pointer: int = 0, allowance: list[int] | None = None) -> None:
        """The table that the offset at `pointer` leads to: by default, the root.

        The tables of a vector share their parent's `allowance` of bytes to unpack.
        """
        self._allowance = allowance or [_MOST_SHARING * len(data)]
        self.data = data
        self.position: int = pointer + _number(data, "I", pointer)
        directory = self.position - _number(data, "i", self.position)
        count = min(max(_number(data, "H", directory) // 2 - 2, 0), _MOST_FIELDS)
        self._offsets: tuple[int, ...] = unpack(f"<{count}H", span(data, directory + 4, 2 * count))

    def place(self, field: int) -> int:
        """Return where the field lies in the data, or 0 if it is absent."""
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self.position + offset

    @property
    def fields(self) -> list[int]:
        """The numbers of those that are present."""
        return [number for number, offset in enumerate(self._offsets) if offset]

    def vector(self, field: int) -> tuple[int, int]:
        """Where its elements start, and their number."""
        at = self.place(field)
        if not at:
            return 0, 0
        at += _number(self.data, "I", at)
        return at + 4, _number(self.data, "I", at)

    def _unpacked(self, start: int, size: int) -> memoryview:
        """Bytes that become Python objects."""
        data = span(self.data, start, size)
        self._allowance[0] -= size
        if self._allowance[0] < 0:
            raise DamageError("its tables point to the same data over and over")
        return data

    def integer(self, field: int, code: str = "i") -> int:
        """`code` gives the width and sign, as in the struct module."""
        at = self.place(field)
        return at and int(_number(self.data, code, at))

    def scalar(self, field: int, dtype: DTypeLike) -> Any:
        """Of a field that is present."""
        return np.frombuffer(span(self.data, self.place(field), np.dtype(dtype).itemsize), dtype)[0]

    def raw(self, field: int) -> memoryview:
        return span(self.data, *self.vector(field))

    def text(self, field: int) -> str:
        return str(self._unpacked(*self.vector(field)), "utf-8", "replace")

    def array(self, field: int, dtype: DTypeLike) -> Array:
        start, count = self.vector(field)
        return np.frombuffer(span(self.data, start, count * np.dtype(dtype).itemsize), dtype)

    def integers(self, field: int) -> tuple[int, ...]:
        start, count = self.vector(field)
        return unpack(f"<{count}i", self._unpacked(start, 4 * count))

    def table(self, field: int) -> FlatTable | None:
        at = self.place(field)
        return FlatTable(self.data, at) if at else None

    def tables(self, field: int) -> list[FlatTable]:
        start, count = self.vector(field)
        self._unpacked(start, 4 * count)
        return [FlatTable(self.data, start + 4 * index, self._allowance) for index in range(count)]

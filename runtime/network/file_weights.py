"""Constants that know their place in a model's file, so that a packed one need not be kept."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .lazy import LazyArray
from .quantization import Array, DType

T = TypeVar("T")


class WeightFile(Protocol):
    name: str  # as the model has it
    size: int

    def read(self, start: int, size: int) -> FileBytes:
        """Return the bytes that were there at first, or raise ModelError."""


class FileBytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """A stretch of a file. Constants are plain views of it, and find it as their base."""

    file: WeightFile
    start: int

    @classmethod
    def empty(cls, file: WeightFile, start: int, size: int) -> FileBytes:
        made = cls((size,), np.uint8)
        made.file, made.start = file, start
        return made

    @classmethod
    def mapped(cls, file: WeightFile, start: int, size: int, mapping: mmap.mmap) -> FileBytes:
        made = cls((size,), np.uint8, mapping, start)
        made.file, made.start = file, start
        return made


class FileRegion(NamedTuple):
    """A stretch of a file, and how an array's elements lie within that."""

    file: WeightFile
    start: int
    size: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def read(self) -> Array:
        data = self.file.read(self.start, self.size)
        return np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)


class FileWeights(LazyArray):
    """A product's weights. Once they are packed they are dropped, and read again on demand."""

    def __init__(
        self, place: FileRegion, held: Array | None = None, facts: dict[str, Any] | None = None
    ) -> None:
        self.place, self._held, self.facts = place, held, facts or {}
        self.file, self.shape, self.dtype = place.file, place.shape, place.dtype
        self.ndim, self.size, self.itemsize = len(self.shape), prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    @property
    def is_packed(self) -> bool:
        return self._held is None

    def array(self) -> Array:
        held = self._held
        return self.place.read() if held is None else held

    def release(self) -> None:
        """Drop the elements, now that a backend has them in its own format."""
        self._held = None


def fact_about(weights: Array, find: Callable[[Array], T]) -> T:
    """Return `find(weights)`. FileWeights remember it, so that asking again reads no file."""
    if not isinstance(weights, FileWeights):
        return find(weights)
    if find.__name__ not in weights.facts:
        weights.facts[find.__name__] = find(weights.array())
    fact: T = weights.facts[find.__name__]
    return fact

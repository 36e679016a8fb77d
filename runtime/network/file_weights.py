"""Constants that know their region of a model's file, so that a packed one need not be kept."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .lazy import Constant, LazyConstant
from .pages import huge_zeros
from .quantization import Array, DType

T = TypeVar("T")


class WeightFile(Protocol):
    name: str  # This is the name that the model uses.
    size: int

    def read(self, start: int, size: int) -> FileBytes:
        """Return the bytes that were there at first, or raise ModelError."""


class FileBytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """These are the bytes of a part of a file. Constants are plain views of them."""

    file: WeightFile
    start: int

    @classmethod
    def empty(cls, file: WeightFile, start: int, size: int) -> FileBytes:
        made = cls((size,), np.uint8, huge_zeros(size))
        made.file, made.start = file, start
        return made

    @classmethod
    def mapped(
        cls, file: WeightFile, start: int, size: int, mapping: mmap.mmap, origin: int
    ) -> FileBytes:
        """Return bytes of a file that begins at `origin` in the mapping."""
        made = cls((size,), np.uint8, mapping, origin + start)
        made.file, made.start = file, start
        return made


class FileRegion(NamedTuple):
    """A region is a part of a file, with the layout of an array's elements within it."""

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


class FileWeights(LazyConstant):
    """These weights are dropped once a backend has packed them, and read again on demand."""

    def __init__(
        self, region: FileRegion, elements: Array | None = None, facts: dict[str, Any] | None = None
    ) -> None:
        super().__init__(region.shape, region.dtype, prod(region.shape) * region.dtype.itemsize)
        self.region, self.file = region, region.file
        self._elements, self.facts = elements, facts or {}

    @property
    def is_packed(self) -> bool:
        return self._elements is None

    def array(self) -> Array:
        elements = self._elements
        return self.region.read() if elements is None else elements

    def release(self) -> None:
        """Drop the elements, now that a backend has them in its own format."""
        self._elements = None


def fact_about(weights: Constant, find: Callable[[Array], T]) -> T:
    """Return `find(weights)`. FileWeights remember it, so that asking again reads no file."""
    if not isinstance(weights, FileWeights):
        return find(np.asarray(weights))
    if find.__name__ not in weights.facts:
        weights.facts[find.__name__] = find(weights.array())
    fact: T = weights.facts[find.__name__]
    return fact

"""A large matrix of 4-bit codes, which is unpacked only for as long as something reads it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .lazy import LazyArray
from .quantization import Array

# Smaller matrices are not worth it.
FEWEST_PACKED = 2**17


class PackedInt4(LazyArray):
    """It acts as the array of a byte for each code.

    `words(rows)` gives uint32 of eight codes each, the first in the lowest bits. Signed codes are
    held plus 8. Whoever keeps a copy of them may put a function that reads that copy in its place.
    """

    shape: tuple[int, int]
    ndim, itemsize = 2, 1

    def __init__(
        self, words: Callable[[slice], Array], shape: tuple[int, int], signed: bool = False
    ) -> None:
        self.words, self.shape, self.size = words, shape, shape[0] * shape[1]
        self.dtype, self.nbytes = np.dtype(np.int8 if signed else np.uint8), self.size // 2

    @staticmethod
    def of(codes: Array) -> PackedInt4 | None:
        """None unless it is a matrix whose codes fit."""
        if isinstance(codes, PackedInt4):
            return codes
        if codes.ndim != 2 or codes.itemsize > 1 or not codes.size:
            return None
        low, high = int(codes.min()), int(codes.max())
        if low < -8 or high >= (8 if low < 0 else 16):
            return None
        fields = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
        fields[:, : codes.shape[1]] = codes.astype(np.int8) + 8 * (low < 0)
        words = (fields[:, ::2] | fields[:, 1::2] << 4).view("<u4")
        return PackedInt4(words.__getitem__, codes.shape, signed=low < 0)

    @property
    def shift(self) -> int:
        """What each code is held plus."""
        return 8 if self.dtype == np.int8 else 0

    def array(self) -> Array:
        codes: Array = self[:]
        return codes

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self[:][index]
        pairs = np.ascontiguousarray(self.words(index)).view(np.uint8)
        fields = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), 2 * pairs.shape[1])
        return (fields[:, : self.shape[1]] - self.shift).view(self.dtype)

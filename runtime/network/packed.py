"""Stores a large matrix of 4-bit weights with two values in a byte, where NumPy would take two."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .lazy import Constant, LazyConstant
from .quantization import Array

# A matrix with fewer elements is not worth packing.
FEWEST_PACKED = 2**17


class PackedInt4(LazyConstant):
    """The values are packed eight to a uint32, with the first in the lowest bits.

    `words(rows)` returns those words for a range of rows. A backend that has packed the values for
    its kernels may replace that function with one that reads its copy, which frees the original.
    """

    def __init__(
        self, words: Callable[[slice], Array], shape: tuple[int, ...], signed: bool = False
    ) -> None:
        super().__init__(shape, np.dtype(np.int8 if signed else np.uint8), shape[0] * shape[1] // 2)
        self.words = words

    @staticmethod
    def of(matrix: Constant) -> PackedInt4 | None:
        """Return the constant packed, or None unless it is a matrix of 4-bit integers."""
        if isinstance(matrix, PackedInt4):
            return matrix
        if len(matrix.shape) != 2 or matrix.dtype.itemsize > 1 or not matrix.size:
            return None
        values = np.asarray(matrix)
        low, high = int(values.min()), int(values.max())
        if low < -8 or high >= (8 if low < 0 else 16):
            return None
        fields = np.zeros((len(values), -(-values.shape[1] // 8) * 8), np.uint8)
        fields[:, : values.shape[1]] = values.astype(np.int8) + 8 * (low < 0)
        words = (fields[:, ::2] | fields[:, 1::2] << 4).view("<u4")
        return PackedInt4(words.__getitem__, values.shape, signed=low < 0)

    @property
    def shift(self) -> int:
        """Return what is added to each value, so that its field is unsigned."""
        return 8 if self.dtype == np.int8 else 0

    def array(self) -> Array:
        return self.rows(slice(None))

    def rows(self, which: slice) -> Array:
        pairs = np.ascontiguousarray(self.words(which)).view(np.uint8)
        fields = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), 2 * pairs.shape[1])
        return np.asarray(fields[:, : self.shape[1]] - self.shift).view(self.dtype)

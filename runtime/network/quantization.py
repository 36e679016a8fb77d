"""Affine quantization maps stored integers to real values, per tensor, per axis or per block.

It is a property of a tensor, as in TFLite, and not of an operator, as in ONNX. So one layer serves
both float and quantized models.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import require

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Quantization:
    """A stored integer q stands for the real value (q - zero_point) * scale.

    Per tensor, both arrays are 0-d. Per axis, they are 1-d along `axis`. Per block, they have the
    tensor's rank, and one entry for every `block` elements along `axis`.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block: int = 0

    @classmethod
    def of(
        cls, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None, block: int = 0
    ) -> Quantization:
        """Build the canonical form: float32 and int32 arrays of one shape, per tensor if it can."""
        scales, zeros = np.broadcast_arrays(
            np.asarray(scale, np.float32), np.asarray(zero_point).astype(np.int32)
        )
        if scales.size == 1:
            return cls(scales.reshape(()), zeros.reshape(()))
        return cls(scales, zeros, axis, block)

    @property
    def per_tensor(self) -> bool:
        return self.axis is None

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Quantization)
            and (self.axis, self.block) == (other.axis, other.block)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def __hash__(self) -> int:
        return hash((self.axis, self.block, self.scale.tobytes()))

    def transposed(self, permutation: tuple[int, ...]) -> Quantization:
        if self.axis is None:
            return self
        order = permutation if self.block else None
        axis = permutation.index(self.axis % len(permutation))
        return Quantization(
            self.scale.transpose(order), self.zero_point.transpose(order), axis, self.block
        )

    def first_rows(self, count: int) -> Quantization:
        """Return the quantization of the first `count` indices along the tensor's first axis."""
        if self.axis is None or (self.axis and not self.block):
            return self
        count = -(-count // self.block) if self.block and not self.axis else count
        return Quantization(self.scale[:count], self.zero_point[:count], self.axis, self.block)

    def spread(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the scale and zero point, shaped to broadcast against a tensor of this shape."""
        if self.axis is None:
            return self.scale, self.zero_point
        expected = list(shape) if self.block else list(shape[self.axis :][:1])
        if self.block and self.axis < len(shape):
            expected[self.axis] = -(-shape[self.axis] // self.block)
        require(list(self.scale.shape) == expected, f"its scales do not fit {list(shape)}")
        if self.block:
            blocks = np.arange(shape[self.axis]) // self.block
            return self.scale.take(blocks, self.axis), self.zero_point.take(blocks, self.axis)
        along = (-1,) + (1,) * (len(shape) - 1 - self.axis)
        return self.scale.reshape(along), self.zero_point.reshape(along)

    def dequantize(self, stored: Array) -> Array:
        scale, zero_point = self.spread(stored.shape)
        wide = np.int32 if stored.itemsize < 4 else np.int64
        return np.asarray((stored.astype(wide) - zero_point).astype(np.float32) * scale)

    def quantize(self, real: Array, dtype: DType) -> Array:
        """Divide in float32, round ties to even, and saturate. NaN becomes the lowest integer."""
        scale, zero_point = self.spread(real.shape)
        low, high = integer_range(dtype)
        with np.errstate(all="ignore"):
            stored = np.rint(real.astype(np.float32) / scale) + zero_point
        return np.asarray(np.fmin(np.fmax(stored, low), high)).astype(dtype)


class Encoding(NamedTuple):
    """An encoding is the stored dtype of a quantized tensor, with its quantization."""

    dtype: DType
    quantization: Quantization


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    import ml_dtypes  # It is slow to import, and only 2- and 4-bit dtypes need it.

    return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)

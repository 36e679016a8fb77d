"""Constants whose elements are in memory only while something needs them.

A lazy constant is not an array. It knows its shape and its size, which is all that most code asks
of weights. Code that needs the elements asks for them with `Tensor.array`, so each place that
unpacks or reads a large matrix can be found.
"""

from __future__ import annotations

from abc import abstractmethod
from math import prod
from typing import Any, TypeAlias

import numpy as np

from .quantization import Array, DType


class LazyConstant:
    """This is not an `ABC`, whose `isinstance` would slow each look at a constant."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, nbytes: int) -> None:
        self.shape, self.dtype, self.size, self.nbytes = shape, dtype, prod(shape), nbytes

    @abstractmethod
    def array(self) -> Array:
        """Return all the elements."""

    def rows(self, which: slice) -> Array:
        """Return a range of the first axis."""
        return self.array()[which]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Without this, `np.asarray` would quietly make a scalar that holds the object.
        return np.array(self.array(), dtype, copy=copy or None)


Constant: TypeAlias = Array | LazyConstant

"""Constants whose elements are in memory only while something needs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .quantization import Array


class LazyArray(NDArrayOperatorsMixin, ABC):
    """It serves as a constant's value, and acts as the array that `array` makes."""

    shape: tuple[int, ...]

    @abstractmethod
    def array(self) -> Array: ...

    def as_array(self) -> Array:
        return cast(Array, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array(), dtype, copy=copy or None)

    def __getitem__(self, index: Any) -> Any:
        return self.array()[index]

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(function, method)(*map(materialized, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.array(), name)


def materialized(value: Any) -> Any:
    return value.array() if isinstance(value, LazyArray) else value

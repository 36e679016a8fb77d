"""Holds an array that is no layer's output to the limits, before it is made."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from .types import TensorInfo


def check_array(shape: Iterable[int], dtype: DTypeLike, what: str) -> None:
    TensorInfo(np.dtype(dtype), tuple(map(int, shape))).check_size(what)

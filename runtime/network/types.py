"""The types of tensors, and their values in a run."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from .limits import check_limit, limit
from .quantization import Array, DType, Encoding, Quantization
from .shapes import Shape, show

FLOAT32: DType = np.dtype(np.float32)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
STRING: DType = np.dtype(object)

# What flows along an edge: a tensor, a sequence of tensors, or an empty optional.
Value: TypeAlias = Array | list[Array] | None


@cache
def kind_of(dtype: DType) -> str:
    """A letter: b for booleans, i and f for any integers and floats, c complex, s strings."""
    if "float" in dtype.name:
        return "f"
    return {"u": "i", "V": "i", "O": "s"}.get(dtype.kind, dtype.kind)


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_half(dtype: DType) -> bool:
    """float16 or bfloat16."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


class TensorInfo(NamedTuple):
    """A tensor's type. `shape` is None when even the rank is unknown, and for a sequence."""

    dtype: DType
    shape: Shape | None
    quantization: Quantization | None = None
    sequence: bool = False

    def __str__(self) -> str:
        name = "string" if self.dtype == STRING else self.dtype.name
        return f"sequence of {name}" if self.sequence else name + show(self.shape)

    @property
    def encoding(self) -> Encoding | None:
        return None if self.quantization is None else Encoding(self.dtype, self.quantization)

    def check_size(self, what: str) -> None:
        """Hold it to the limits. A size of 0 counts as 1, since strides and loops still span it."""
        size = self.dtype.itemsize
        for count in self.shape or ():
            if isinstance(count, int) and count:
                size *= abs(count)
        if len(self.shape or ()) > limit("rank"):
            check_limit("rank", len(self.shape or ()), what)
        if size > limit("tensor_bytes"):
            check_limit("tensor_bytes", size, f"{what}, {self},")

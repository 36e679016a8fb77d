"""A tensor's type is its dtype, shape and quantization.

Dtypes are NumPy's own, with ml_dtypes for bfloat16 and the 8-bit and smaller ones, so a run's
values are ordinary arrays. Strings are arrays of objects.
"""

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

# An edge carries a tensor, a sequence of tensors, or an empty optional.
Value: TypeAlias = Array | list[Array] | None


@cache
def kind_of(dtype: DType) -> str:
    """Classify a dtype as b (boolean), i (integer), f (float), c (complex) or s (string)."""
    if "float" in dtype.name:
        return "f"
    return {"u": "i", "V": "i", "O": "s"}.get(dtype.kind, dtype.kind)


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_16_bit_float(dtype: DType) -> bool:
    """Return whether the dtype is float16 or bfloat16."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


class TensorInfo(NamedTuple):
    """This is a tensor's type. `shape` is None if even the rank is unknown, and for a sequence."""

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
        """Check the rank and the bytes against the limits.

        A size of 0 counts as 1, since strides and loops still span the other axes.
        """
        size, shape = self.dtype.itemsize, self.shape or ()
        for count in shape:
            if isinstance(count, int) and count:
                size *= abs(count)
        if len(shape) > limit("rank"):
            check_limit("rank", len(shape), what)
        if size > limit("tensor_bytes"):
            check_limit("tensor_bytes", size, f"{what}, {self},")

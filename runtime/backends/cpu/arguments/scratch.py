"""Lays out the arrays that a kernel keeps in a thread's scratch memory.

The workload reserves each array, and passes its offset in the kernel's Struct. The kernel reads
it back with `context.scratch_at`, so the size and the layout are stated only once.
"""

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


class ScratchLayout:
    """A layout grows by one array at a time. `size` is its bytes so far, and may be traced."""

    def __init__(self) -> None:
        self.size = 0

    def add(self, count: int, dtype: DTypeLike) -> int:
        """Reserve whole cache lines for `count` elements, and return their offset in bytes."""
        offset = self.size
        lines = (count * np.dtype(dtype).itemsize + (_CACHE_LINE - 1)) // _CACHE_LINE
        self.size = offset + lines * _CACHE_LINE
        return offset

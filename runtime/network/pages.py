"""Allocates large arrays in huge pages, where the system gives those on request.

Most of the time that it takes to read or pack weights goes to the faults of fresh 4 KiB pages.
NumPy asks for huge ones only from 4 MiB on, and does not align the array to them, which leaves out
most weights.
"""

import mmap
import sys
from contextlib import suppress

import numpy as np

from .quantization import Array, DType

_HUGE_PAGE = 1 << 21


class AnonymousMapping(mmap.mmap):
    """This is private memory, behind which there is no file."""


def huge_zeros(size: int) -> memoryview | None:
    """Return zeroed bytes that start at a huge page, or None if they would not gain by that.

    What is left after the last whole huge page gets small ones, so that no memory is wasted.
    """
    if sys.platform != "linux" or size < _HUGE_PAGE:
        return None
    # Whoever traces allocations must see the weights, and tracemalloc sees no mapping.
    if (tracer := sys.modules.get("tracemalloc")) and tracer.is_tracing():
        return None
    try:
        mapping = AnonymousMapping(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError:  # The ordinary allocator may still have room, or else reports that it has none.
        return None
    whole = np.frombuffer(mapping, np.uint8)
    start = -whole.__array_interface__["data"][0] % _HUGE_PAGE
    with suppress(OSError):  # The kernel was built without them.
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return memoryview(mapping)[start : start + size]


def empty_like(array: Array, dtype: DType) -> Array:
    """Return a dense array whose axes lie in memory in the same order as this one's."""
    pages = huge_zeros(array.size * dtype.itemsize)
    if pages is None:
        return np.empty_like(array, dtype)
    order = np.argsort(array.strides, kind="stable")[::-1]
    dense = np.frombuffer(pages, dtype).reshape(array.transpose(order).shape)
    return dense.transpose(order.argsort())

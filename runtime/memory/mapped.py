"""The memory behind a network's constants, some of which is mapped from the model's files."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..network import Array, Network, Tensor
from ..network.limits import spend

# Decoding bytes to floats, or Winograd's transform, makes weights this much larger.
_USUAL_GROWTH = 4
# Smaller pieces are not worth a system call.
_LEAST_RELEASED = 1 << 16


def _owner(array: Array) -> Any:
    """The array that this one is a view of."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(tensor: Tensor) -> bool:
    return isinstance(tensor.value, np.ndarray) and _is_in_file(tensor.value)


def _is_in_file(array: Array) -> bool:
    owner = _owner(array)
    return isinstance(owner, np.memmap) and owner.mode == "r" and isinstance(owner.base, mmap.mmap)


def allow_for_weights(name: str, network: Network) -> None:
    """A limit counts only what the model's size does not explain. Shared bytes count once."""
    tensors = {tensor for node in network.walk() for tensor in node.operands}
    sizes = {}
    for tensor in tensors:
        owner = None if tensor.value is None else _owner(tensor.value)
        if owner is not None and is_mapped(tensor):
            sizes[owner.filename] = owner.base.size()
        elif owner is not None:
            sizes[id(owner)] = owner.nbytes
    spend(name, -_USUAL_GROWTH * sum(sizes.values()), "")


def release_pages(tensors: Iterable[Tensor]) -> None:
    """For constants that have been copied."""
    for tensor in tensors:
        if tensor.value is not None and is_mapped(tensor):
            release(tensor.value)


def read_once(array: Array, rows: slice) -> Array:
    """A copy of the rows, whose pages are released if they are mapped."""
    copy = array[rows].copy()
    if _is_in_file(array):
        release(array[rows])
    return copy


def release(mapped: Array) -> None:
    """Its pages no longer count as this process's memory. They are read again if touched."""
    if mapped.nbytes >= _LEAST_RELEASED:
        mapping = _owner(mapped).base
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = np.lib.array_utils.byte_bounds(mapped)
        start = (low - origin) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, high - origin - start)

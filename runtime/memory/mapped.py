"""The memory behind a network's constants, some of which is mapped from the model's files."""

import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..host.system import drop_pages
from ..network import Array, Network, Tensor
from ..network.limits import spend

# Decoding bytes to floats, or Winograd's transform, makes weights this much larger.
_USUAL_GROWTH = 4
# Smaller pieces are not worth a system call.
_LEAST_RELEASED = 1 << 16
_PIECE = 1 << 22


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def owner_of(array: Array) -> Any:
    """The array that this one is a view of."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(tensor: Tensor) -> bool:
    return isinstance(tensor.value, np.ndarray) and _is_in_file(tensor.value)


def _is_in_file(array: Array) -> bool:
    owner = owner_of(array)
    return isinstance(owner, np.memmap) and owner.mode == "r" and isinstance(owner.base, mmap.mmap)


def allow_for_weights(name: str, network: Network) -> None:
    """A limit counts only what the model's size does not explain. Shared bytes count once."""
    tensors = {tensor for node in network.walk() for tensor in node.operands}
    sizes = {}
    for tensor in tensors:
        owner = None if tensor.value is None else owner_of(tensor.value)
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


def pieces_of(data: Array) -> Iterator[Array]:
    """Of dense bytes. Mapped ones count as this process's memory only a piece at a time."""
    for at in range(0, data.size, _PIECE):
        yield data[at : at + _PIECE]
        if _is_in_file(data):
            release(data[at : at + _PIECE])


def release(mapped: Array) -> None:
    """Its pages no longer count as this process's memory. They are read again if touched."""
    if mapped.nbytes >= _LEAST_RELEASED:
        mapping = owner_of(mapped).base
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = np.lib.array_utils.byte_bounds(mapped)
        start = (low - origin) // mmap.PAGESIZE * mmap.PAGESIZE
        drop_pages(mapping, start, high - origin - start)

"""This module finds the allocation behind an array, and the file region behind a constant.

Constants are often views of one large buffer, so memory is counted by owner and not by array.
"""

import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..network import Array, Graph, Tensor
from ..network.file_weights import FileBytes, FileRegion, FileWeights
from ..network.lazy import Constant
from ..network.limits import spend
from ..network.pages import AnonymousMapping, huge_zeros
from .layout import ALIGNMENT

# Dequantizing int8 to float32, or Winograd's transform, makes weights this much larger.
_USUAL_GROWTH = 4


def address_of(array: Array) -> int:
    return array.ctypes.data


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    size = count * np.dtype(dtype).itemsize
    if pages := huge_zeros(size):
        return np.frombuffer(pages, dtype)
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size].view(dtype)


def owner_of(array: Constant) -> Any:
    """Return the array that this one is a view of, or this one if it is no view of an array."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(array: Array) -> bool:
    """Return whether the array lies in a memory-mapped file."""
    base = owner_of(array).base
    return isinstance(base, mmap.mmap) and not isinstance(base, AnonymousMapping)


def file_region_of(tensor: Tensor) -> FileRegion | None:
    """Return where a constant can be read again, unless it was computed or decoded."""
    value = tensor.value
    if isinstance(value, FileWeights):
        return value.region
    if not isinstance(value, np.ndarray) or not isinstance(owner := owner_of(value), FileBytes):
        return None
    layout = address_of(value) - address_of(owner), value.shape, value.strides, value.dtype
    return FileRegion(owner.file, owner.start, owner.size, *layout)


def allow_for_weights(name: str, graph: Graph) -> None:
    """Credit the limit `name` with what the graph's weights usually take once they are packed.

    A limit then counts only what the model's size does not explain. Shared bytes count once.
    """
    tensors = {tensor for node in graph.walk() for tensor in node.operands}
    sizes = {}
    for tensor in tensors:
        owner = None if tensor.value is None else owner_of(tensor.value)
        if isinstance(owner, FileBytes | FileWeights):
            sizes[id(owner.file)] = owner.file.size
        elif owner is not None:
            sizes[id(owner)] = owner.nbytes
    spend(name, -_USUAL_GROWTH * sum(sizes.values()), "")

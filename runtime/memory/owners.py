"""The memory behind a network's constants, and its place in the model's files."""

import mmap
from typing import Any

import numpy as np

from ..network import Array, Graph, Tensor
from ..network.file_weights import FileBytes, FileRegion, FileWeights
from ..network.limits import spend

# Decoding bytes to floats, or Winograd's transform, makes weights this much larger.
_USUAL_GROWTH = 4


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def owner_of(array: Array) -> Any:
    """The array that this one is a view of."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(array: Array) -> bool:
    return isinstance(owner_of(array).base, mmap.mmap)


def place_of(tensor: Tensor) -> FileRegion | None:
    """Return where a constant can be read again, unless it was computed or decoded."""
    value = tensor.value
    if value is None:
        return None
    owner = owner_of(value)
    if isinstance(owner, FileWeights):
        return owner.place
    if not isinstance(owner, FileBytes):
        return None
    layout = address_of(value) - address_of(owner), value.shape, value.strides, value.dtype
    return FileRegion(owner.file, owner.start, owner.size, *layout)


def allow_for_weights(name: str, graph: Graph) -> None:
    """A limit counts only what the model's size does not explain. Shared bytes count once."""
    tensors = {tensor for node in graph.walk() for tensor in node.operands}
    sizes = {}
    for tensor in tensors:
        owner = None if tensor.value is None else owner_of(tensor.value)
        if isinstance(owner, FileBytes | FileWeights):
            sizes[id(owner.file)] = owner.file.size
        elif owner is not None:
            sizes[id(owner)] = owner.nbytes
    spend(name, -_USUAL_GROWTH * sum(sizes.values()), "")

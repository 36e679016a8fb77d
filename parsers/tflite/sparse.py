"""Expands TFLite's sparse weights into dense arrays at load.

The format is TACO's: each axis is a level that is dense, or compressed as in CSR, and further
levels may lie inside a block. No backend has sparse kernels.
"""

from math import prod

import numpy as np

from ...runtime.network import Array
from ...runtime.network.allocation import check_array
from ..flatbuffer import DamageError
from .schema import Level, Sparsity


def densify(values: Array, shape: tuple[int, ...], sparsity: Sparsity, blank: Array) -> Array:
    """Return the dense tensor, with `blank` wherever the sparse one stores nothing.

    The levels visit the axes in `order`. Axes past the tensor's rank lie inside a block.
    """
    order, block_axes, levels = sparsity
    rank = len(shape)
    if not rank:
        raise DamageError("a sparse tensor has no axes")
    if len(levels) != len(order) or sorted(order) != list(range(rank + len(block_axes))):
        raise DamageError("a sparse tensor's levels do not match its axes")
    if len(block_axes) > rank or not all(0 <= axis < rank for axis in block_axes):
        raise DamageError("a sparse tensor has blocks along an axis that it lacks")
    by_axis = dict(zip(order, _coordinates(levels, len(values), prod(shape)), strict=True))
    try:
        for inner, axis in enumerate(block_axes, rank):
            by_axis[axis] = by_axis[axis] * levels[order.index(inner)].size + by_axis[inner]
        indices = np.ravel_multi_index([by_axis[axis] for axis in range(rank)], shape)
    except (KeyError, ValueError):
        raise DamageError("a sparse tensor has an index outside its shape") from None
    dense = np.full(shape, blank, values.dtype)
    dense.reshape(-1)[indices] = values[: len(indices)]
    return dense


def _coordinates(levels: list[Level], stored: int, most: int) -> list[Array]:
    """Return every stored element's index on each level."""
    columns: list[Array] = []
    count = 1
    for size, segments, indices in levels:
        if segments is None or indices is None:
            if size < 0 or count * size > most:
                raise DamageError("a sparse tensor's levels exceed its shape")
            check_array((len(levels), count, size), int, "the index of a sparse tensor")
            children, column = np.full(count, size), np.tile(np.arange(size), count)
        else:
            children, column = np.diff(segments), indices
            if len(children) != count or children.sum() != len(column) or (children < 0).any():
                raise DamageError("a sparse tensor's segments do not match its indices")
        columns = [*(np.repeat(earlier, children) for earlier in columns), column]
        count = len(column)
    if count > stored:
        raise DamageError(f"a sparse tensor has {stored} values for {count} indices")
    return columns

"""These workloads compute gathers, scatters and searches, mostly by NumPy's advanced indexing."""

from typing import Any

import numpy as np

from ...network import Array, require
from ...network.allocation import check_array
from ...network.layers import indexing
from ...network.layers.indexing import Combine
from .registry import check_indices, workload
from .reshaping import output_shape

_COMBINE = {
    Combine.ADD: np.add,
    Combine.SUB: np.subtract,
    Combine.MUL: np.multiply,
    Combine.MAX: np.maximum,
    Combine.MIN: np.minimum,
    Combine.MEAN: np.add,
}


def _checked(x: Array, coordinates: list[Array]) -> tuple[Array, ...]:
    for indices, size in zip(coordinates, x.shape, strict=False):
        check_indices(indices, size)
    return tuple(coordinates)


def _element_coordinates(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return _checked(x, coordinates)


def _tuple_coordinates(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return _checked(x, [*batches, *np.moveaxis(indices, -1, 0)])


@workload(indexing.GatherElements)
def gather_elements(layer: indexing.GatherElements, x: Array, indices: Array) -> Array:
    return x[_element_coordinates(x, indices, layer.axis)]


@workload(indexing.GatherNd)
def gather_nd(layer: indexing.GatherNd, x: Array, indices: Array) -> Array:
    shape = output_shape(layer, x, indices)
    picked = np.asarray(x[_tuple_coordinates(x, indices, layer.batch_dims)], x.dtype)
    return picked if picked.shape == shape else np.broadcast_to(picked, shape)


def _scatter(combine: Combine, x: Array, coordinates: tuple[Array, ...], updates: Array) -> Array:
    result = x.copy()
    if combine is Combine.REPLACE:
        result[coordinates] = updates
        return result
    _COMBINE[combine].at(result, coordinates, updates)
    if combine is not Combine.MEAN:
        return result
    counts = np.ones(x.shape, np.int64)
    np.add.at(counts, coordinates, 1)
    return np.asarray(result // counts if x.dtype.kind in "iu" else result / counts)


@workload(indexing.ScatterElements)
def scatter_elements(
    layer: indexing.ScatterElements, x: Array, indices: Array, updates: Array
) -> Array:
    return _scatter(layer.combine, x, _element_coordinates(x, indices, layer.axis), updates)


@workload(indexing.ScatterNd)
def scatter_nd(layer: indexing.ScatterNd, x: Array, indices: Array, updates: Array) -> Array:
    require(indices.shape[-1], "an index needs at least one number")
    return _scatter(layer.combine, x, _tuple_coordinates(x, indices), updates)


@workload(indexing.ScatterNdInPlace, stored=True)
def scatter_nd_in_place(layer: indexing.ScatterNd, x: Array, indices: Array, new: Array) -> Array:
    x[...] = scatter_nd(layer, x, indices, new)
    return x


@workload(indexing.TopK)
def top_k(layer: indexing.TopK, x: Array, k: Array) -> tuple[Array, Array]:
    keys = x
    if layer.largest:
        keys = -x if x.dtype.kind == "f" else ~x  # The complement cannot overflow.
    order = np.argsort(keys, layer.axis, kind="stable").take(np.arange(k.item()), layer.axis)
    return np.take_along_axis(x, order, layer.axis), order


@workload(indexing.NonZero)
def non_zero(layer: indexing.NonZero, x: Array) -> Array:
    check_array((x.ndim, int(np.count_nonzero(x))), int, "the positions that are not zero")
    return np.argwhere(x).T


@workload(indexing.Unique)
def unique(layer: indexing.Unique, x: Array) -> tuple[Array, ...]:
    if x.dtype.hasobject:  # NumPy widens each string to the longest.
        check_array((x.size, max(map(len, x.flat), default=0)), np.uint32, "sorting the strings")
    keys: Any = x.astype(str) if x.dtype.hasobject else x
    values, first, inverse, counts = np.unique(keys, True, True, True, layer.axis)
    order = np.arange(len(first)) if layer.ascending else np.argsort(first)
    ranks = np.argsort(order)
    return values.take(order, layer.axis or 0), first[order], ranks[inverse.ravel()], counts[order]


@workload(indexing.Range)
def range_(layer: indexing.Range, start: Array, limit: Array, step: Array) -> Array:
    (count,) = output_shape(layer, start, limit, step)
    # Integers wrap in 64 bits, which is exact once they are cast back.
    wide = np.int64 if start.dtype.kind in "iu" and step.dtype.kind in "iu" else np.float64
    first, stride = (bound.astype(wide).reshape(1) for bound in (start, step))
    return np.asarray(first + np.arange(count, dtype=wide) * stride)


@workload(indexing.Cumulative)
def cumulative(layer: indexing.Cumulative, x: Array, axis: Array) -> Array:
    output_shape(layer, x, axis)  # This checks the axis, which may be computed.
    operation = np.multiply if layer.product else np.add
    rows = np.moveaxis(x, axis.item(), 0)[:: -1 if layer.reverse else 1]
    if layer.exclusive:
        rows = np.concatenate([np.full_like(rows[:1], operation.identity), rows[:-1]])
    return np.moveaxis(operation.accumulate(rows)[:: -1 if layer.reverse else 1], 0, axis.item())


@workload(indexing.ReverseSequence)
def reverse_sequence(layer: indexing.ReverseSequence, x: Array, lengths: Array) -> Array:
    axes = (layer.batch_axis, layer.time_axis)
    sequences = np.moveaxis(x, axes, (0, 1))
    batches, steps = np.arange(len(sequences))[:, None], np.arange(sequences.shape[1])
    require(((lengths >= 0) & (lengths <= steps.size)).all(), "a length is out of range")
    ends = lengths.astype(np.int64)[:, None]
    reordered: Array = sequences[batches, np.where(steps < ends, ends - 1 - steps, steps)]
    return np.moveaxis(reordered, (0, 1), axes)

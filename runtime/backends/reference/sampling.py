"""These workloads sample an image at computed coordinates, and pool regions of it."""

from itertools import product
from math import ceil, prod

import numpy as np

from ...network import Array, check_limit, require
from ...network.allocation import check_array
from ...network.layers import Interpolation, Pooling, sampling
from ...network.layers.sampling import Outside
from .convolution import taps
from .registry import check_indices, workload
from .resize import cubic_weight

_CUBIC_A = -0.75


@workload(sampling.PoolIndices)
def pool_indices(layer: sampling.PoolIndices, x: Array) -> Array:
    batch, *sizes, channels = x.shape
    within = np.arange(prod(sizes)).reshape(sizes, order="F" if layer.column_major else "C")
    planes = np.arange(batch * channels).reshape(batch, *[1] * len(sizes), channels)
    indices = planes * prod(sizes) + within[..., None]
    values, candidates = (taps(array, layer.kernel, layer.window) for array in (x, indices + 1))
    best, found = next(values), next(candidates)  # An index of 0 is padding.
    for value, index in zip(values, candidates, strict=True):
        better = (index > 0) & ((found == 0) | (value > best))
        best, found = np.where(better, value, best), np.where(better, index, found)
    return found - 1


def _brought_inside(layer: sampling.GridSample, at: Array, size: int) -> Array:
    if layer.outside is Outside.REFLECTION:
        margin = 0 if layer.align_corners else 0.5
        width = max(size - 1 + 2 * margin, 1)
        at = width - np.abs((at + margin) % (2 * width) - width) - margin
    return at if layer.outside is Outside.ZEROS else np.clip(at, 0, size - 1)


def _grid_taps(layer: sampling.GridSample, grid: Array, size: int) -> list[tuple[Array, Array]]:
    """Return the indices that each sample mixes along one axis, and their weights."""
    unit = (grid + 1) / 2
    at = unit * (size - 1) if layer.align_corners else unit * size - 0.5
    if layer.interpolation is Interpolation.CUBIC:
        indices = [np.floor(at) + offset for offset in range(-1, 3)]
        weights = [cubic_weight(np.abs(index - at), _CUBIC_A) for index in indices]
        indices = [_brought_inside(layer, index, size) for index in indices]
    elif layer.interpolation is Interpolation.LINEAR:
        at = _brought_inside(layer, at, size)
        indices = [np.floor(at), np.floor(at) + 1]
        weights = [1 - np.abs(index - at) for index in indices]
    else:
        indices, weights = [np.rint(_brought_inside(layer, at, size))], [np.ones_like(at)]
    inside = [(index >= 0) & (index < size) for index in indices]
    return [
        (np.where(valid, index, 0).astype(np.intp), np.where(valid, weight, 0))
        for index, weight, valid in zip(indices, weights, inside, strict=True)
    ]


@workload(sampling.GridSample)
def grid_sample(layer: sampling.GridSample, x: Array, grid: Array) -> Array:
    require(all(x.shape[1:-1]), "the image is empty")
    batches = np.arange(len(grid)).reshape(-1, *[1] * (grid.ndim - 2))
    axes = [_grid_taps(layer, grid[..., -1 - axis], n) for axis, n in enumerate(x.shape[1:-1])]
    check_limit("loop_turns", prod(map(len, axes)), "an iteration for each neighbour of a sample")
    total = np.zeros((*grid.shape[:-1], x.shape[-1]))
    for corner in product(*axes):
        indices, weights = zip(*corner, strict=True)
        total += x[batches, *indices] * np.prod(weights, 0)[..., None]
    return total


def _bin_taps(
    layer: sampling.RoiAlign, start: float, end: float, bins: int, size: int
) -> list[tuple[Array, Array]]:
    """Return the two neighbours of each [bin, sample] along one axis, and their weights."""
    length = end - start if layer.half_pixel else max(end - start, 1)
    count = layer.samples or max(ceil(length / bins), 0)
    check_array((bins, count), float, "the samples of a region")
    at = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * length / bins
    near = (at >= -1) & (at <= size)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.intp)
    return [(low, (1 + low - at) * near), (np.minimum(low + 1, size - 1), (at - low) * near)]


@workload(sampling.RoiAlign)
def roi_align(layer: sampling.RoiAlign, x: Array, regions: Array, batches: Array) -> Array:
    result = np.zeros((len(regions), *layer.size, x.shape[-1]))
    scaled = regions * np.float32(layer.scale) - (0.5 if layer.half_pixel else 0)
    require(np.isfinite(scaled).all() and x.size, "the image is empty, or a region has no end")
    check_indices(batches, len(x))
    for index, (left, top, right, bottom) in enumerate(scaled.tolist()):
        image = x[batches[index]]
        rows = _bin_taps(layer, top, bottom, layer.size[0], x.shape[1])
        columns = _bin_taps(layer, left, right, layer.size[1], x.shape[2])
        check_array((rows[0][0].size, *image.shape[1:]), float, "the samples of a region")
        check_array(
            (4, rows[0][0].size, columns[0][0].size, x.shape[-1]), float, "the samples of a region"
        )
        # The axes are [corner, row bin, row sample, column bin, column sample, channel].
        shares = np.array(
            [
                image[row][:, :, column] * np.multiply.outer(above, beside)[..., None]
                for (row, above), (column, beside) in product(rows, columns)
            ]
        )
        if shares.size:
            largest = layer.pooling is Pooling.MAX
            result[index] = shares.max((0, 2, 4)) if largest else shares.sum(0).mean((1, 3))
    return result


def _whole_bins(first: int, last: int, bins: int) -> list[slice]:
    width = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * width
    starts, ends = (np.maximum(e + first, 0) for e in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return [slice(int(start), int(end)) for start, end in zip(starts, ends, strict=True)]


@workload(sampling.RoiMaxPool)
def roi_max_pool(layer: sampling.RoiMaxPool, x: Array, regions: Array, batches: Array) -> Array:
    result = np.zeros((len(regions), *layer.size, x.shape[-1]), x.dtype)
    check_limit("loop_turns", prod(layer.size), "an iteration for each bin of a region")
    check_indices(batches, len(x))
    corners = np.trunc(regions * layer.scale + np.copysign(0.5, regions)).astype(int)
    for index, (left, top, right, bottom) in enumerate(corners.tolist()):
        rows = enumerate(_whole_bins(top, bottom, layer.size[0]))
        columns = enumerate(_whole_bins(left, right, layer.size[1]))
        for (i, row), (j, column) in product(rows, columns):
            pixels = x[batches[index], row, column]
            if pixels.size:
                result[index, i, j] = pixels.max((0, 1))
    return result

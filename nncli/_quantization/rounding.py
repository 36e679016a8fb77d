"""Rounds a layer's weights to integers so that its output changes as little as possible.

Scales are chosen by least squared error. With a Hessian, the columns are then rounded one after
another, and each makes up for the errors so far. That is GPTQ, here in the equivalent form known as
LDLQ, which needs one Cholesky factorization and no inverse.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.network import Array
from .graph import EditableGraph, Mode, WeightedLayer
from .statistics import InputMoments

# x86's `pmaddubsw` adds two products of a uint8 and an int8 in 16 bits, so it is exact for every
# input only if each pair of neighbouring weights adds up to no more than this.
_LARGEST_PAIR = 128
# The largest weight may be cut to these shares of itself.
_CLIPPINGS = {127: (1, 0.9, 0.8, 0.7), 64: (1, 0.9, 0.8, 0.7), 7: (1, 0.95, 0.9, 0.85, 0.8)}
# Damping keeps the rounding from fitting the calibration data's accidents. These are shares of the
# mean of the Hessian's diagonal, and of each entry of it if there are as many rows as columns.
_DAMPING, _DAMPING_OF_FEW_ROWS = 0.002, 0.1
_COLUMNS_AT_ONCE = 32
_WEIGHTS_AT_ONCE, _WEIGHTS_IN_CACHE = 2**23, 2**16
_SMALLEST_SCALE = 2.0**-60


class Grid(NamedTuple):
    """A grid is the set of stored integers that a layer's weights may take."""

    low: int
    high: int
    # This many weights share a scale. With 0, a whole row does.
    block: int = 0
    limits_pairs: bool = False
    has_negative_scales: bool = False


def grid_of(graph: EditableGraph, layer: WeightedLayer, mode: Mode) -> Grid:
    if mode is Mode.BLOCKS_4:
        return Grid(-8, 7, layer.block, has_negative_scales=graph.has_negative_block_scales)
    if mode is Mode.BLOCKS_8:
        return Grid(-127, 127, layer.block)
    if not (graph.may_saturate and mode.rounds_input) or layer.is_depthwise:
        return Grid(-127, 127)
    # With an odd number of channels, which weights are neighbours depends on the kernel.
    return Grid(-64, 64) if layer.filters.shape[-1] % 2 else Grid(-127, 127, limits_pairs=True)


class Rounded(NamedTuple):
    """These are int8 of [rows, K], and float32 scales of [rows, blocks]."""

    values: Array
    scales: Array

    def real(self) -> Array:
        blocks = self.values.reshape(*self.scales.shape, -1) * self.scales[..., None]
        return np.asarray(blocks.reshape(self.values.shape))


class Factorization(NamedTuple):
    """A factorization of a Hessian has one entry for each of its parts."""

    # Columns are rounded in this order, those of the strongest inputs first.
    order: Array
    # Row k has the share of each earlier column's error that column k makes up for.
    feedback: Array
    # This is what a unit of squared error in each column costs in the end, as [groups, K].
    pivots: Array


def factorize(layer: WeightedLayer, moments: InputMoments, gains: Array | None) -> Factorization:
    hessian = moments.hessian(is_centred=layer.bias is not None)
    if gains is not None:
        factors = moments.in_parts(layer.along_k(gains)[:, None])
        hessian *= factors * factors.mT
    variances = np.maximum(hessian.diagonal(0, 1, 2), 0).astype(float)
    damping = _DAMPING * variances.mean(1, keepdims=True) + _SMALLEST_SCALE
    damping = damping + _DAMPING_OF_FEW_ROWS * moments.length / moments.count * variances
    if layer.twins:  # The other layers have other inputs, and need each weight to stay near.
        damping += variances.mean(1, keepdims=True)
    order = np.argsort(variances, axis=1, kind="stable")
    parts, diagonal = np.arange(len(order))[:, None], np.arange(moments.length)
    ordered = hessian[parts[..., None], order[..., None], order[:, None]].astype(float)
    while True:
        ordered[:, diagonal, diagonal] = (variances + damping)[parts, order]
        try:
            lower = np.linalg.cholesky(ordered)
            break
        except np.linalg.LinAlgError:  # Sums in float32 lose a variance that is far below the mean.
            damping = 10 * damping + 1e-3 * np.abs(ordered).max((1, 2))[:, None]
    roots, pivots = lower.diagonal(0, 1, 2), np.empty(order.shape, np.float32)
    pivots[parts, order] = roots**2
    feedback = np.ascontiguousarray((lower / roots[:, None]).mT[:, ::-1, ::-1], np.float32)
    return Factorization(order[:, ::-1], feedback, moments.whole(pivots[:, None])[:, 0])


def round_weights(
    layer: WeightedLayer, grid: Grid, moments: InputMoments | None, gains: Array | None
) -> Rounded:
    """Round the weights that the layer needs for an input which is multiplied by `gains`."""
    matrix = layer.matrix(gains)
    factors = moments and factorize(layer, moments, gains)
    costs = factors.pivots if factors else np.ones((layer.groups, matrix.shape[1]), np.float32)
    values, scales = np.empty(matrix.shape, np.int8), []
    for rows in _row_ranges(layer, _WEIGHTS_IN_CACHE):
        weights = layer.by_group(matrix[rows])
        scales.append(_best_scales(weights, grid, costs))
        if not factors:
            values[rows] = _nearest(weights, scales[-1], grid).reshape(-1, matrix.shape[1])
    joined = np.concatenate(scales, 1).reshape(len(matrix), -1)
    for rows in _row_ranges(layer, _WEIGHTS_AT_ONCE) if moments and factors else ():
        assert moments and factors
        steps = np.repeat(joined[rows], grid.block or matrix.shape[1], 1)
        parts = (moments.in_parts(layer.by_group(x)) for x in (matrix[rows], steps))
        stored = _compensated(next(parts), next(parts), grid, factors)
        values[rows] = moments.whole(stored).reshape(-1, matrix.shape[1])
    return Rounded(values, joined)


def _row_ranges(layer: WeightedLayer, most_weights: int) -> list[slice]:
    rows, k = layer.shape
    step = rows if layer.groups > 1 else max(most_weights // k, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _blocks(weights: Array, grid: Grid) -> Array:
    return weights.reshape(*weights.shape[:-1], -1, grid.block or weights.shape[-1])


def widest_scales(weights: Array, grid: Grid) -> Array:
    """Return the scales with which no weight is clipped, for each block of the last axis."""
    blocks = _blocks(weights, grid)
    low, high = blocks.min(-1), blocks.max(-1)
    if grid.has_negative_scales:  # The largest weight can then take the one extra integer.
        return np.asarray(np.where(high > -low, high, low) / grid.low)
    scales: Array = np.maximum(low / grid.low, high / grid.high)
    if grid.limits_pairs:
        pairs = np.abs(blocks[..., ::2] + blocks[..., 1::2]).max(-1)
        scales = np.maximum(scales, pairs / _LARGEST_PAIR)
    return scales


def _storable(scales: Array, grid: Grid) -> Array:
    """Return scales that are not zero, and that blocks can store.

    TFLite has those as float16, and kernels convert them to bfloat16, so both must hold them.
    """
    if not grid.block:
        return np.asarray(np.maximum(scales, _SMALLEST_SCALE), np.float32)
    sizes = np.abs(scales, dtype=np.float32).clip(2.0**-24, 2.0**15)
    sizes = ((sizes.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32).astype(np.float16)
    return np.asarray(np.where(scales < 0, -sizes, sizes), np.float32)


def _best_scales(weights: Array, grid: Grid, costs: Array) -> Array:
    """Return scales of [groups, rows, blocks], where `costs` weighs each column's error."""
    widest = widest_scales(weights, grid)
    candidates = np.stack([_storable(widest * share, grid) for share in _CLIPPINGS[grid.high]])
    errors = []
    for scales in candidates:
        gaps = _blocks(_nearest(weights, scales, grid), grid) * scales[..., None]
        gaps -= _blocks(weights, grid)
        errors.append(np.einsum("grbk,grbk,gbk->grb", gaps, gaps, _blocks(costs, grid)))
    return np.take_along_axis(candidates, np.argmin(errors, 0)[None], 0)[0]  # type: ignore[no-any-return]


def _nearest(weights: Array, scales: Array, grid: Grid) -> Array:
    stored: Array = np.rint(_blocks(weights, grid) / scales[..., None]).reshape(weights.shape)
    np.clip(stored, grid.low, grid.high, stored)
    if grid.limits_pairs:
        stored[..., 1::2] = _beside(stored[..., 1::2], stored[..., ::2])
    return stored


def _beside(stored: Array, neighbours: Array) -> Array:
    """Clip stored integers so that none can saturate together with its neighbour."""
    return np.asarray(
        np.minimum(np.maximum(stored, -_LARGEST_PAIR - neighbours), _LARGEST_PAIR - neighbours)
    )


def _compensated(weights: Array, steps: Array, grid: Grid, factors: Factorization) -> Array:
    """Round weights of [parts, rows, length], each to a multiple of its step."""
    order, feedback, _ = factors
    parts = np.arange(len(order))[:, None]
    weights, steps = (np.ascontiguousarray(x.mT[parts, order]) for x in (weights, steps))
    steps[steps == 0] = 1  # These belong to the padding.
    ranks = np.argsort(order, axis=1)
    neighbours = ranks[parts, order ^ 1]
    stored, errors = np.zeros_like(weights), np.empty_like(weights)
    for start in range(0, order.shape[1], _COLUMNS_AT_ONCE):
        run = slice(start, start + _COLUMNS_AT_ONCE)
        targets = weights[:, run] + feedback[:, run, :start] @ errors[:, :start]
        for k in range(order.shape[1])[run]:
            recent = feedback[:, k, None, start:k] @ errors[:, start:k]
            column = np.rint((targets[:, k - start] + recent[:, 0]) / steps[:, k])
            column = np.minimum(np.maximum(column, grid.low), grid.high)
            if grid.limits_pairs:
                column = _beside(column, stored[parts[:, 0], neighbours[:, k]])
            stored[:, k], errors[:, k] = column, weights[:, k] - column * steps[:, k]
    return np.asarray(stored[parts, ranks].mT)

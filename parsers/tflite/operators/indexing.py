"""Converts the operators that gather, scatter, search or make indices.

Sparse, segment and slice updates all become a ScatterNd, so backends need only that layer.
"""

from math import prod

import numpy as np

from ....runtime.network import Tensor, constant, ints, is_static, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Op, Reduction, indexing
from ....runtime.network.layers.indexing import Combine, ScatterNd
from ....runtime.network.shapes import axis_of, differ
from ..operation import Operation
from .movement import zeros
from .registry import builtin

_SEGMENT_COMBINES = {
    "UNSORTED_SEGMENT_MAX": Combine.MAX,
    "UNSORTED_SEGMENT_MIN": Combine.MIN,
    "UNSORTED_SEGMENT_PROD": Combine.MUL,
    "UNSORTED_SEGMENT_SUM": Combine.ADD,
}


def positions(op: Operation, count: Tensor, step: int = 1) -> Tensor:
    """Return the numbers from 0 up to `count`, which is a tensor of one element."""
    return op.add(indexing.Range(), ints(0), op.vector(count), ints(step))


@builtin("RANGE")
def range_(op: Operation, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return op.add(indexing.Range(counts_narrowly=True), *map(op.stored, (start, limit, step)))


@builtin("WHERE")
def where(op: Operation, x: Tensor) -> Tensor:
    return op.add(layers.Transpose((1, 0)), op.add(indexing.NonZero(), x))


@builtin("UNIQUE")
def unique(op: Operation, x: Tensor) -> list[Tensor]:
    values, _, indices, _ = op.net.add_many(indexing.Unique(ascending=False), op.stored(x))
    return [values, indices]


@builtin("TOPK_V2")
def top_k(op: Operation, x: Tensor, k: Tensor) -> list[Tensor]:
    return op.net.add_many(indexing.TopK(), op.stored(x), op.vector(k))


@builtin("CUMSUM")
def cumsum(
    op: Operation, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return op.emit(indexing.Cumulative(False, exclusive, reverse), x, op.integers(axis))


@builtin("REVERSE_SEQUENCE")
def reverse_sequence(
    op: Operation, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int
) -> Tensor:
    return op.add(indexing.ReverseSequence(batch_dim, seq_dim), x, op.integers(lengths))


@builtin("ONE_HOT")
def one_hot(
    op: Operation, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1
) -> Tensor:
    later_axes = 0 if axis == -1 else indices.rank - axis_of(axis, indices.rank + 1)
    classes = op.unsqueeze(positions(op, depth), *range(1, later_axes + 1))
    hot = op.binary(Op.EQUAL, op.unsqueeze(op.integers(indices), axis), classes)
    return op.emit(layers.Select(), hot, on, off)


def _on_diagonal(op: Operation, rows: Tensor, columns: Tensor) -> Tensor:
    return op.binary(Op.EQUAL, op.unsqueeze(positions(op, rows), 1), positions(op, columns))


@builtin("MATRIX_DIAG")
def matrix_diag(op: Operation, diagonal: Tensor) -> Tensor:
    size = op.join([op.size(diagonal, -1)])
    blank = zeros(op, diagonal, ints([]))
    return op.emit(layers.Select(), _on_diagonal(op, size, size), op.unsqueeze(diagonal, -1), blank)


@builtin("MATRIX_SET_DIAG")
def matrix_set_diag(op: Operation, x: Tensor, diagonal: Tensor) -> Tensor:
    rows, columns, length = (op.join([op.size(*at)]) for at in ((x, -2), (x, -1), (diagonal, -1)))
    nearest = op.binary(Op.MIN, positions(op, rows), op.binary(Op.SUB, length, 1))
    by_row = op.unsqueeze(op.add(layers.Gather(-1), diagonal, nearest), -1)
    return op.emit(layers.Select(), _on_diagonal(op, rows, columns), by_row, x)


@builtin("GATHER_ND")
def gather_nd(op: Operation, x: Tensor, indices: Tensor) -> Tensor:
    return op.add(indexing.GatherNd(), x, op.stored(indices))


@builtin("SCATTER_ND")
def scatter_nd(op: Operation, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    blank = zeros(op, updates, op.vector(shape))
    return op.emit(ScatterNd(Combine.ADD), blank, op.stored(indices), updates)


@builtin("SPARSE_TO_DENSE")
def sparse_to_dense(
    op: Operation, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor
) -> Tensor:
    indices = op.stored(indices) if indices.rank == 2 else op.reshape(op.stored(indices), [-1, 1])
    updates = op.add(layers.Broadcast(), op.stored(values), op.join([op.size(indices, 0)]))
    blank = op.add(layers.Broadcast(), op.reshape(op.stored(default), []), op.vector(shape))
    return op.add(ScatterNd(), blank, indices, updates)


@builtin("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: Operation, x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """Scatter the update, at a start that is clamped so that the update fits."""
    require(x.rank == update.rank, "the input and the update need one rank")
    partial = [axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis]]
    if not partial:
        return update
    depth = partial[-1] + 1  # The later axes are replaced whole.
    room = op.binary(Op.SUB, op.shape(x), op.shape(update))
    require(min(room.ints) >= 0 if room.value is not None else True, "the update is too large")
    corner = op.binary(Op.MAX, op.binary(Op.MIN, op.vector(start), room), 0)
    indices = op.binary(Op.ADD, _every_index(op, update, depth), op.slice(corner, 0, 0, depth))
    rows = op.reshape(op.stored(update), [op.size(indices, 0), *op.sizes(update)[depth:]])
    return op.add(ScatterNd(), op.stored(x), indices, rows)


def _every_index(op: Operation, x: Tensor, depth: int) -> Tensor:
    """Return every index tuple of the first `depth` axes, in row-major order."""
    sizes = x.shape[:depth]
    if is_static(sizes):
        check_array((prod(sizes), depth), int, "the indices of an update")
        return ints(np.argwhere(np.ones(sizes, bool)))
    return where(op, op.add(layers.Broadcast(), constant(True), op.join(op.sizes(x)[:depth])))


def _segments(op: Operation, combine: Combine, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    import ml_dtypes  # It is slow to import, and the other operators here do not need it.

    x = op.real(x)
    require(x.dtype.kind in "iuf", "it takes numbers")
    require(not any(map(differ, x.shape, ids.shape)), "it needs a segment for each row")
    limits = ml_dtypes.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    first = {Combine.MAX: limits.min, Combine.MIN: limits.max, Combine.MUL: 1}.get(combine, 0)
    shape = op.join([count, *op.sizes(x)[ids.rank :]])
    blank = op.add(layers.Broadcast(), constant(first, x.dtype), shape)
    return op.add(ScatterNd(combine), blank, op.unsqueeze(ids, -1), x)


@builtin("SEGMENT_SUM")
def segment_sum(op: Operation, x: Tensor, ids: Tensor) -> Tensor:
    ids = op.integers(ids)
    last = op.add(layers.Reduce(Reduction.MAX, keep_dims=True), op.concat([ints([-1]), ids]))
    return _segments(op, Combine.ADD, x, ids, op.binary(Op.ADD, last, 1))


@builtin(*_SEGMENT_COMBINES)
def unsorted_segments(op: Operation, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """Send the rows with a negative id to an extra first segment, which is then dropped."""
    shifted = op.binary(Op.MAX, op.binary(Op.ADD, op.integers(ids), 1), 0)
    count = op.binary(Op.ADD, op.vector(count), 1)
    return op.slice(_segments(op, _SEGMENT_COMBINES[op.entry.name], x, shifted, count), 0, 1)

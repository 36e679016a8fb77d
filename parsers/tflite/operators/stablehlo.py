"""Converts StableHLO's gather and scatter, which move windows that start at given indices.

Their options let any axis play any part. Transposes put the indexed axes first, where GatherNd and
ScatterNd address them, so the other axes are still copied as whole rows.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from ....runtime.network import Tensor, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Op, Reduction
from ....runtime.network.layers.indexing import Combine, GatherNd, ScatterNd
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .registry import builtin

_BODIES = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], Op.ADD),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], Op.MUL),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], Op.MAX),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], Op.MIN),
    **dict.fromkeys(["LOGICAL_AND", "STABLEHLO_AND"], Op.AND),
    **dict.fromkeys(["LOGICAL_OR", "STABLEHLO_OR"], Op.OR),
}
_COMBINES = {
    None: Combine.REPLACE,
    Op.ADD: Combine.ADD,
    Op.MUL: Combine.MUL,
    Op.MAX: Combine.MAX,
    Op.MIN: Combine.MIN,
    Op.AND: Combine.MIN,
    Op.OR: Combine.MAX,
}


def body_op(op: Operation, index: int) -> Op | None:
    """Return the operation by which a subgraph combines two scalars, or None if it is empty."""
    body = op.graph.nested(index).subgraph
    if not body.operators:
        return None
    first, *others = body.operators
    combine = None if others or {*first.inputs} != {*body.inputs} else _BODIES.get(first.name)
    if combine is None or (combine in (Op.AND, Op.OR) and op.output.dtype != bool):
        raise UnsupportedFormError("its body must be one sum, product, minimum, maximum, AND or OR")
    return combine


def _others(axes: Sequence[int], rank: int) -> list[int]:
    """Return the axes that are not among these, which must be distinct and within the rank."""
    others = [axis for axis in range(rank) if axis not in axes]
    require(len(others) + len(axes) == rank, f"{list(axes)} are not distinct axes of rank {rank}")
    return others


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(np.argsort(order).tolist())


def _starts(op: Operation, indices: Tensor, axis: int, count: int) -> Tensor:
    """Return the indices as int64, with each window's start along the last axis."""
    indices = op.integers(indices)
    require(0 <= axis <= indices.rank, "the indices have no such axis")
    is_implied = axis == indices.rank
    starts = op.unsqueeze(indices, axis) if is_implied else op.net.move_axis(indices, axis, -1)
    require(starts.static_size(-1) == count, f"each index must have {count} numbers")
    return starts


def _in_windows(op: Operation, starts: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the index of each element of each window, as [*batch, *sizes, len(sizes)]."""
    check_array((*sizes, len(sizes)), int, "the indices of a window")
    offsets = np.moveaxis(np.indices(sizes), 0, -1)
    spread = op.unsqueeze(starts, *range(starts.rank - 1, starts.rank - 1 + len(sizes)))
    return op.binary(Op.ADD, spread, ints(offsets))


@builtin("STABLEHLO_GATHER")
def gather(
    op: Operation,
    x: Tensor,
    indices: Tensor,
    *,
    offset_dims: tuple[int, ...] = (),
    collapsed_slice_dims: tuple[int, ...] = (),
    start_index_map: tuple[int, ...] = (),
    index_vector_dim: int,
    slice_sizes: tuple[int, ...] = (),
) -> Tensor:
    """Read windows, whose starts are clamped so that they fit."""
    indexed, rest = start_index_map, _others(start_index_map, x.rank)
    require(len(slice_sizes) == x.rank, "it needs a slice size for each axis")
    for axis, (size, whole) in enumerate(zip(slice_sizes, x.shape, strict=True)):
        require(
            0 <= size <= (whole if isinstance(whole, int) else layers.END), "a slice is too large"
        )
        x = op.slice(x, axis, 0, size) if axis in rest and size != whole else x
    sizes = [slice_sizes[axis] for axis in indexed]
    starts = _starts(op, indices, index_vector_dim, len(indexed))
    room = op.binary(Op.SUB, op.join([op.size(x, axis) for axis in indexed]), ints(sizes))
    starts = op.binary(Op.MAX, op.binary(Op.MIN, starts, room), 0)
    order, batch = (*indexed, *rest), starts.rank - 1
    y = op.add(GatherNd(), op.transpose(x, order), _in_windows(op, starts, sizes))
    y = op.transpose(y, (*range(batch), *(batch + at for at in _inverse(order))))
    require(
        len(_others(collapsed_slice_dims, x.rank)) == len(offset_dims),
        "it needs an output axis for each axis of a slice that is not collapsed",
    )
    y = op.squeeze(y, *(batch + axis for axis in collapsed_slice_dims))
    return op.transpose(y, _inverse([*_others(offset_dims, y.rank), *offset_dims]))


@builtin("STABLEHLO_SCATTER")
def scatter(
    op: Operation,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    update_window_dims: tuple[int, ...] = (),
    inserted_window_dims: tuple[int, ...] = (),
    scatter_dims_to_operand_dims: tuple[int, ...] = (),
    index_vector_dim: int,
    update_computation_subgraph_index: int,
) -> Tensor:
    """Write windows, and drop their elements that fall outside the input."""
    combine = _COMBINES[body_op(op, update_computation_subgraph_index)]
    x, indexed = op.stored(x), scatter_dims_to_operand_dims
    starts = _starts(op, indices, index_vector_dim, len(indexed))
    batch_axes = _others(update_window_dims, updates.rank)
    batch = len(batch_axes)
    require(
        len(_others(inserted_window_dims, x.rank)) == len(update_window_dims)
        and batch == starts.rank - 1,
        "the updates' axes do not match those of the input and the indices",
    )
    updates = op.transpose(op.stored(updates), (*batch_axes, *update_window_dims))
    updates = op.unsqueeze(updates, *(batch + axis for axis in inserted_window_dims))
    # A window that covers only a part of another axis is indexed there too, from 0.
    partial = [at for at in _others(indexed, x.rank) if x.shape[at] != updates.shape[batch + at]]
    if partial:
        starts = op.add(layers.Pad(), starts, ints([[0, 0]] * batch + [[0, len(partial)]]))
    indexed = (*indexed, *partial)
    order = (*indexed, *_others(indexed, x.rank))
    cells = _in_windows(op, starts, [updates.static_size(batch + axis) for axis in indexed])
    updates = op.transpose(updates, (*range(batch), *(batch + axis for axis in order)))
    scattered = _scatter_inside(op, op.transpose(x, order), cells, updates, combine)
    return op.transpose(scattered, _inverse(order))


def _scatter_inside(
    op: Operation, x: Tensor, cells: Tensor, updates: Tensor, combine: Combine
) -> Tensor:
    """Scatter into x's first axes. What lies outside goes to an extra row, which is dropped."""
    net, depth = op.net, cells.static_size(-1)
    sizes = [x.static_size(axis) for axis in range(depth)]
    strides, count = [prod(sizes[axis + 1 :]) for axis in range(depth)], prod(sizes)
    is_inside = net.binary(
        Op.AND, net.binary(Op.GREATER_EQUAL, cells, 0), net.binary(Op.LESS, cells, ints(sizes))
    )
    numbers = net.reduce(Reduction.SUM, net.times(cells, ints(strides)), [-1])
    numbers = net.where(net.reduce(Reduction.MIN, is_inside, [-1]), numbers, count)
    rows = op.reshape(x, [count, *op.sizes(x)[depth:]])
    rows = op.add(layers.Pad(), rows, ints([[0, 1]] + [[0, 0]] * (rows.rank - 1)))
    rows = op.add(ScatterNd(combine), rows, numbers, updates)
    return op.reshape(op.slice(rows, 0, 0, count), op.sizes(x))

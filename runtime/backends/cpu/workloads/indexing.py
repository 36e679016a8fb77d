"""Runs gathers and scatters, and ReverseSequence as a gather.

Every variant is reduced to one form of addressing: a loop nest over the indices, in which each
index names a contiguous run of a table. So two kernels serve them all, and check each index.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, NamedTuple

from ....network import INT32, INT64, Node, Tensor, layers, require
from ....network.graph import array_if_constant
from ....network.layers import Op, indexing
from ....network.layers.indexing import Combine
from ...views import Sizes, View, dense_strides, merge_axes
from ..arguments.elementwise_program import compute_dtype
from ..arguments.storage import value_refusal
from ..arguments.structs import MAX_RANK, Loops, Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .movement import MovementWorkload

_OUT_OF_RANGE = "an index is out of range"
_BAD_INDEX = "the index {} is out of range"
_COMBINING_OPS = {
    Combine.REPLACE: None,
    Combine.ADD: Op.ADD,
    Combine.SUB: Op.SUB,
    Combine.MUL: Op.MUL,
    Combine.MAX: Op.MAX,
    Combine.MIN: Op.MIN,
    Combine.MEAN: Op.ADD,
}


class IndexedArgs(Struct):
    """A gather copies from the table to the items, and a scatter from the items to the table.

    The loops' operands are the items, the indices and the table. An index has `depth` numbers, for
    axes of the table with these lengths and strides. It names a run of elements, which are adjacent
    in both the table and the items.
    """

    items: View
    indices: View
    table: View
    loops: Loops
    depth: int
    lengths: Annotated[Sequence[int], MAX_RANK]
    strides: Annotated[Sequence[int], MAX_RANK]
    run: int
    element_bytes: int
    wide_indices: bool
    # These serve a scatter that combines each update with what is there.
    op: Op | None = None
    type: Type | None = None


class ReversalArgs(Struct):
    lengths: View
    positions: View
    batch: int
    steps: int


class Addressing(NamedTuple):
    """The fields mean what they do in IndexedArgs. The three views have the loops' shape."""

    items: View
    indices: View
    table: View
    lengths: Sizes
    strides: Sizes
    run: int

    def arguments(self, **fields: Any) -> IndexedArgs:
        require(len(self.lengths) <= MAX_RANK, f"the cpu backend indexes at most {MAX_RANK} axes")
        items, indices, table, lengths, strides, run = self
        sizes, layouts = merge_axes(items.shape, [items.strides, indices.strides, table.strides])
        return IndexedArgs(
            items=items,
            indices=indices,
            table=table,
            loops=Loops.of(sizes, layouts, 2),
            depth=len(lengths),
            lengths=lengths,
            strides=strides,
            run=run,
            element_bytes=items.dtype.itemsize,
            wide_indices=indices.dtype == INT64,
            **fields,
        )


def _indices(plan: Planner, tensor: Tensor) -> View:
    view = plan.view(tensor)
    return view if view.dtype == INT32 else plan.cast(view, INT64)


def _by_slices(
    plan: Planner, table: View, items: View, indices: View, batch: int, axis: int, depth: int
) -> Addressing:
    """Address whole slices of the table, as Gather, GatherNd and ScatterNd do.

    An index covers `depth` axes from `axis` on. The first `batch` axes have their own indices.
    """
    table, indices, shape = plan.dense(table), plan.dense(indices), table.shape
    batches, outer, run = prod(shape[:batch]), prod(shape[batch:axis]), prod(shape[axis + depth :])
    sliced_rank = len(shape) - axis - depth
    count = prod(items.shape[axis : len(items.shape) - sliced_rank])
    loops, table_stride = (batches, outer, count), prod(shape[axis:])
    return Addressing(
        items=items.with_layout(loops, (outer * count * run, count * run, run)),
        indices=indices.with_layout(loops, (count * depth, 0, depth)),
        table=table.with_layout(loops, (outer * table_stride, table_stride, 0)),
        lengths=shape[axis : axis + depth],
        strides=dense_strides(shape)[axis : axis + depth],
        run=run,
    )


def _by_elements(table: View, items: View, indices: View, axis: int) -> Addressing:
    """Address single elements along one axis, as GatherElements and ScatterElements do."""
    axis %= len(table.shape)
    others = [at for at in range(len(table.shape)) if at != axis]
    require(all(items.shape[at] <= table.shape[at] for at in others), _OUT_OF_RANGE)
    strides = tuple(0 if at == axis else stride for at, stride in enumerate(table.strides))
    along = table.shape[axis : axis + 1], table.strides[axis : axis + 1]
    return Addressing(items, indices, table.with_layout(items.shape, strides), *along, 1)


def _add_gather(plan: Planner, addressing: Addressing) -> None:
    count = addressing.items.size
    tiles = plan.tiles(count * (2 + addressing.run * 0.3), count)
    plan.step("gather", addressing.arguments(), tiles, fault=_BAD_INDEX)


def add_take(plan: Planner, x: View, axis: int, indices: View, batch: int = 0) -> View:
    """Add a step that gathers slices of x along an axis, and return the result."""
    y = plan.new((*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]), x.dtype)
    _add_gather(plan, _by_slices(plan, x, y, indices, batch, axis, 1))
    return y


@workload(layers.Gather)
class GatherWorkload(MovementWorkload[layers.Gather]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        axis, indices = self.layer.axis % len(x.shape), self.node.operands[1]
        known = array_if_constant(plan.sized(indices))
        # A single known index needs only a view.
        if known is not None and known.size == 1 and -x.shape[axis] <= known.item() < x.shape[axis]:
            index = known.item() + x.shape[axis] * (known.item() < 0)
            return plan.reshape(x.sliced(axis, index, 1), shape)
        return add_take(plan, x, axis, _indices(plan, indices), self.layer.batch_dims)


@workload(indexing.GatherNd)
class GatherNdWorkload(MovementWorkload[indexing.GatherNd]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        indices, batch = _indices(plan, self.node.operands[1]), self.layer.batch_dims
        depth, y = int(indices.shape[-1]), plan.new(shape, x.dtype)
        for axis, size in enumerate(shape[:batch]):
            require(size <= x.shape[axis], _OUT_OF_RANGE)
            x = x.sliced(axis, 0, size)
        _add_gather(plan, _by_slices(plan, x, y, indices, batch, batch, depth))
        return y


@workload(indexing.GatherElements)
class GatherElementsWorkload(MovementWorkload[indexing.GatherElements]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        y, indices = plan.new(shape, x.dtype), _indices(plan, self.node.operands[1])
        _add_gather(plan, _by_elements(x, y, indices, self.layer.axis))
        return y


@workload(indexing.ReverseSequence)
class ReverseSequenceWorkload(MovementWorkload[indexing.ReverseSequence]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        axes = [self.layer.batch_axis % len(shape), self.layer.time_axis % len(shape)]
        lengths = plan.dense(plan.cast(plan.view(self.node.operands[1]), INT64))
        batch, steps = (shape[axis] for axis in axes)
        positions = plan.new((batch, steps), INT64)
        args = ReversalArgs(lengths=lengths, positions=positions, batch=batch, steps=steps)
        plan.step("reverse_positions", args, fault="the length {} is out of range")
        x, y, rank = plan.dense(x), plan.new(shape, x.dtype), max(axes) + 1
        strides = dict(zip(axes, positions.strides, strict=True))
        broadcast_strides = tuple(strides.get(axis, 0) for axis in range(rank))
        positions = positions.with_layout(shape[:rank], broadcast_strides)
        table, items = (view.with_layout(shape[:rank], view.strides[:rank]) for view in (x, y))
        addressing = _by_elements(table, items, positions, axes[1])
        _add_gather(plan, addressing._replace(run=prod(shape[rank:])))
        return y


@workload(indexing.ScatterElements, indexing.ScatterNd, indexing.ScatterNdInPlace)
class ScatterWorkload(Workload[indexing.ScatterElements | indexing.ScatterNd]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((*node.operands, node.output))

    def plan(self, plan: Planner) -> None:
        tensors, combine = self.node.operands[::2], self.layer.combine
        only_moves = combine is Combine.REPLACE and not any(
            t.quantization for t in (*tensors, self.y)
        )
        x, items = map(plan.view if only_moves else plan.real, tensors)
        dtype = x.dtype if only_moves else compute_dtype(x.dtype)
        y = self._scattered(plan, plan.cast(x, dtype), plan.cast(items, dtype))
        if combine is Combine.MEAN:
            one = plan.cast(plan.number(1, INT32), dtype)
            counts = self._scattered(plan, one.broadcast(x.shape), one.broadcast(items.shape))
            y = apply(plan, layers.Binary(Op.DIV if dtype.kind == "f" else Op.FLOOR_DIV), y, counts)
        plan.store(self.y, y)

    def _scattered(self, plan: Planner, x: View, items: View) -> View:
        layer, y = self.layer, x
        indices = _indices(plan, self.node.operands[1])
        if not isinstance(layer, indexing.ScatterNdInPlace):
            y = plan.new(x.shape, x.dtype)
            plan.copy(x, y)
        if isinstance(layer, indexing.ScatterElements):
            addressing = _by_elements(y, items, indices, layer.axis)
        else:
            require(indices.shape[-1], "an index needs at least one number")
            items = plan.dense(items)
            addressing = _by_slices(plan, y, items, indices, 0, 0, int(indices.shape[-1]))
        if items.size:
            op = _COMBINING_OPS[layer.combine]
            op = {Op.ADD: Op.MAX, Op.MUL: Op.MIN}.get(op, op) if op and y.dtype.kind == "b" else op
            args = addressing.arguments(op=op, type=type_of(y.dtype))
            # Updates of one element must keep their order. So the tiles split the table: by the
            # outermost loop if that moves through it, or else by parts of each run.
            units = args.loops.sizes[0] if args.loops.strides[2][0] else addressing.run // 64
            tiles = plan.tiles(addressing.items.size * (3 + addressing.run * 0.3), units)
            plan.step("scatter", args, tiles, fault=_BAD_INDEX)
        return y

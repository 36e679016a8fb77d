"""Runs ArgMax, ArgMin, TopK, Unique and NonZero.

Narrow dtypes are widened first, so the kernels compare only elements of 4 and 8 bytes. The search
for a few extremes also takes 8-bit values as they are stored, since they sort as their real values
do. The outputs of Unique and NonZero have sizes that depend on the data: they get room for the
worst case, and the kernel reports how much it filled.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, Final, TypeVar

import numpy as np

from ....network import BOOL, INT64, DType, Layer, Node, Tensor, layers, require
from ....network.layers import indexing
from ....network.tape import exceeds
from ...element_types import is_bytes
from ...views import Sizes, View
from ..arguments.elementwise_program import compute_dtype
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import value_refusal
from ..arguments.structs import MAX_RANK, Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .reduction import WIDEST_TRANSPOSED_ROW, mixed_axes, moved_last

L = TypeVar("L", bound=Layer)

# TopK and Unique sort pairs of a 64-bit key and a 64-bit index.
SORT_ENTRY_BYTES: Final = 16
# TopK keeps up to so many extremes in each lane.
MOST_EXTREMES: Final = 8


class SearchArgs(Struct):
    """The kernel searches the middle axis of x, which is [outer, length, inner].

    The indices that it writes are int64.
    """

    x: View
    type: Type
    outer: int
    length: int
    inner: int
    values: View | None = None
    indices: View
    count: int = 0  # This is the number of extremes: TopK's k, or 1.
    capacity: int = 0  # TopK collects this many candidates before it prunes them to k.
    largest: bool = False
    last: bool = False  # If it is set, the last of equal extremes wins.


class UniqueArgs(Struct):
    search: SearchArgs  # Its indices get the first occurrence of each distinct slice.
    inverse: View
    counts: View
    sizes: Annotated[Sequence[View], 3]  # Each gets the number of distinct slices.
    ascending: bool
    spare_offset: int  # Scratch has the entries to sort at its start, and as many again here.


class NonZeroArgs(Struct):
    flags: View
    positions: View
    count: View
    rank: int
    sizes: Annotated[Sequence[int], MAX_RANK]


def _comparable(dtype: DType) -> DType:
    """Return the dtype of 4 or 8 bytes in which the kernels compare this one."""
    return compute_dtype(np.dtype(np.int16) if dtype.itemsize == 1 else dtype)


def _widened(plan: Planner, x: View) -> View:
    return plan.cast(x, _comparable(x.dtype))


def _sorts_as_stored(x: Tensor) -> bool:
    """Return whether the tensor is 8-bit, and distinct stored values have distinct real ones."""
    if not x.quantization:
        return x.dtype in (np.int8, np.uint8)
    return is_bytes(x) and float(x.quantization.scale) * 255 < float(np.finfo(np.float32).max)


def _search_arguments(plan: Planner, x: View, axis: int, **fields: Any) -> SearchArgs:
    outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    fields |= {"outer": outer, "length": x.shape[axis], "inner": inner}
    return SearchArgs(x=plan.dense(x), type=type_of(x.dtype), **fields)


def _add_extremes(
    plan: Planner, kernel: str, x: View, axis: int, shape: Sizes, **fields: Any
) -> View:
    """Add a step that finds extremes along the axis, and return their indices."""
    require(x.shape[axis] < 2**31, "the cpu backend cannot index so long an axis")
    y = plan.new(shape, INT64)
    args = _search_arguments(plan, x, axis, indices=y, **fields)
    plan.step(
        kernel, args, plan.tiles(0.4 * x.size * args.count + 4 * y.size, args.outer * args.inner)
    )
    return y


class SearchWorkload(Workload[L]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((node.operands[0], *node.outputs))


@workload(layers.ArgExtreme)
class ArgExtremeWorkload(SearchWorkload[layers.ArgExtreme]):
    def plan(self, plan: Planner) -> None:
        x = plan.view(self.x) if _sorts_as_stored(self.x) else _widened(plan, plan.real(self.x))
        (axis,), layer = mixed_axes(plan, self.node), self.layer
        fields = {"count": 1, "largest": layer.largest, "last": layer.last}
        plan.store(
            self.y, _add_extremes(plan, "arg_extreme", x, axis, plan.shape(self.y), **fields)
        )


def _suits_top_few(shape: Sizes, axis: int, count: int) -> bool:
    """Return whether each search can have a lane. A long row is better served by a threshold."""
    if count > MOST_EXTREMES:
        return False
    is_last = axis == len(shape) - 1 or prod(shape[axis + 1 :]) == 1
    return count == 1 or not is_last or not exceeds(shape[axis], WIDEST_TRANSPOSED_ROW)


@workload(indexing.TopK)
class TopKWorkload(SearchWorkload[indexing.TopK]):
    def plan(self, plan: Planner) -> None:
        axis, shape = self.layer.axis % len(plan.shape(self.x)), plan.shape(self.y)
        if _suits_top_few(plan.shape(self.x), axis, shape[axis]):
            self._plan_few(plan, axis, shape)
            return
        x, back = moved_last(plan, _widened(plan, plan.real(self.x)), [axis])
        count, largest = shape[axis], self.layer.largest
        values, indices = (plan.new((*x.shape[:-1], count), t) for t in (x.dtype, INT64))
        args = _search_arguments(plan, x, len(shape) - 1, values=values, indices=indices)
        args.count, args.capacity, args.largest = count, 2 * count + 16, largest
        tiles = plan.tiles(0.5 * x.size + 200 * values.size, args.outer)
        # The kernel adds candidates a vector at a time, and so may overshoot by up to a vector.
        plan.step("top_k", args, tiles, SORT_ENTRY_BYTES * (args.capacity + self.machine.lanes))
        for tensor, view in zip(self.node.outputs, (values, indices), strict=True):
            plan.store(tensor, view.transposed(back))

    def _plan_few(self, plan: Planner, axis: int, shape: Sizes) -> None:
        values, indices = self.node.outputs
        as_stored = _sorts_as_stored(self.x) and self.x.info.encoding == values.info.encoding
        x = plan.view(self.x) if as_stored else _widened(plan, plan.real(self.x))
        found = plan.new(shape, x.dtype)
        fields = {"values": found, "count": shape[axis], "largest": self.layer.largest}
        plan.store(indices, _add_extremes(plan, "top_few", x, axis, shape, **fields))
        plan.store(values, found)


@workload(indexing.Unique)
class UniqueWorkload(SearchWorkload[indexing.Unique]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        plain = not any(tensor.quantization for tensor in (*node.operands, *node.outputs))
        return SearchWorkload.refusal(node) if plain else "it takes no quantized tensors"

    def plan(self, plan: Planner) -> None:
        values, firsts, inverse, counts = self.node.outputs
        x = _widened(plan, plan.view(self.x))
        x = plan.reshape(x, (x.size,)) if self.layer.axis is None else x
        axis = (self.layer.axis or 0) % len(x.shape)
        length, distinct = x.shape[axis], plan.new(x.shape, x.dtype)
        plan.copy(plan.zero(x.dtype), distinct)
        firsts_view, firsts_size = plan.output_counted(firsts, (length,))
        counts_view, counts_size = plan.output_counted(counts, (length,))
        _, values_size = plan.output_counted(values, x.shape, axis)
        scratch = ScratchLayout()
        scratch.add(SORT_ENTRY_BYTES * length, np.uint8)
        args = UniqueArgs(
            search=_search_arguments(plan, x, axis, values=distinct, indices=firsts_view),
            inverse=plan.new((length,), INT64),
            counts=counts_view,
            sizes=[firsts_size, counts_size, values_size],
            ascending=self.layer.ascending,
            spare_offset=scratch.add(SORT_ENTRY_BYTES * length, np.uint8),
        )
        plan.step("unique", args, plan.slices(200 * x.size, 1), scratch.size)
        plan.store(values, distinct)
        plan.store(inverse, args.inverse)


@workload(indexing.NonZero)
class NonZeroWorkload(SearchWorkload[indexing.NonZero]):
    def plan(self, plan: Planner) -> None:
        flags = plan.dense(plan.cast(plan.real(self.x), BOOL))
        rank = len(flags.shape)
        require(rank <= MAX_RANK, f"the cpu backend indexes at most {MAX_RANK} axes")
        positions, count = plan.output_counted(self.y, (rank, flags.size), axis=1)
        args = NonZeroArgs(
            flags=flags, positions=positions, count=count, rank=rank, sizes=flags.shape
        )
        plan.step("non_zero", args, plan.slices(flags.size * rank, 1))

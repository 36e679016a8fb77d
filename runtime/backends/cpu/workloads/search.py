"""Layers that find elements: the largest, the distinct ones, and those that are not zero."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, TypeVar

import numpy as np

from ....network import BOOL, INT64, DType, Layer, Node, layers, require
from ....network.layers import indexing
from ...views import View
from ..arguments.elementwise_program import computing_type
from ..arguments.storage import value_refusal
from ..arguments.structs import MAX_RANK, Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .reduction import mixed_axes, moved_last

L = TypeVar("L", bound=Layer)


class SearchArgs(Struct):
    """Along the middle axis of [outer, length, inner]. Indices are int64."""

    x: View
    type: Type
    outer: int
    length: int
    inner: int
    values: View | None = None
    indices: View
    count: int = 1  # of the best that are wanted
    largest: bool = False
    last: bool = False  # of equal extremes, the last one's index


class UniqueArgs(Struct):
    search: SearchArgs  # whose indices are where each slice first occurs
    inverse: View
    counts: View
    sizes: Annotated[Sequence[View], 3]  # each gets the number of distinct slices
    ascending: bool


class NonZeroArgs(Struct):
    flags: View
    positions: View
    count: View
    rank: int
    sizes: Annotated[Sequence[int], MAX_RANK]


def _comparable(dtype: DType) -> DType:
    """The kernels compare elements of 4 or 8 bytes."""
    return computing_type(np.dtype(np.int16) if dtype.itemsize == 1 else dtype)


def _keys(plan: Planner, x: View) -> View:
    return plan.cast(x, _comparable(x.dtype))


def _search(plan: Planner, x: View, axis: int, **fields: Any) -> SearchArgs:
    outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    fields |= {"outer": outer, "length": x.shape[axis], "inner": inner}
    return SearchArgs(x=plan.dense(x), type=type_of(x.dtype), **fields)


class SearchWorkload(Workload[L]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((node.operands[0], *node.outputs))


@workload(layers.ArgExtreme)
class ArgExtremeWorkload(SearchWorkload[layers.ArgExtreme]):
    def plan(self, plan: Planner) -> None:
        x, (axis,) = _keys(plan, plan.real(self.x)), mixed_axes(plan, self.node)
        require(x.shape[axis] < 2**31, "the cpu backend cannot index so long an axis")
        y, layer = plan.new(plan.shape(self.y), INT64), self.layer
        args = _search(plan, x, axis, indices=y, largest=layer.largest, last=layer.last)
        plan.step("arg_extreme", args, plan.tiles(0.3 * x.size + 20 * y.size, y.size))
        plan.store(self.y, y)


@workload(indexing.TopK)
class TopKWorkload(SearchWorkload[indexing.TopK]):
    def plan(self, plan: Planner) -> None:
        axis, shape = self.layer.axis % len(plan.shape(self.x)), plan.shape(self.y)
        x, back = moved_last(plan, _keys(plan, plan.real(self.x)), [axis])
        count, largest = shape[axis], self.layer.largest
        values, indices = (plan.new((*x.shape[:-1], count), t) for t in (x.dtype, INT64))
        args = _search(
            plan, x, len(shape) - 1, values=values, indices=indices, count=count, largest=largest
        )
        tiles = plan.tiles(0.5 * x.size + 200 * values.size, args.outer)
        plan.step("top_k", args, tiles, 16 * (2 * count + 64))
        for tensor, view in zip(self.node.outputs, (values, indices), strict=True):
            plan.store(tensor, view.transposed(back))


@workload(indexing.Unique)
class UniqueWorkload(SearchWorkload[indexing.Unique]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        plain = not any(tensor.quantization for tensor in (*node.operands, *node.outputs))
        return SearchWorkload.refusal(node) if plain else "it takes no quantized tensors"

    def plan(self, plan: Planner) -> None:
        x, (values, firsts, inverse, counts) = _keys(plan, plan.view(self.x)), self.node.outputs
        x = plan.reshape(x, (x.size,)) if self.layer.axis is None else x
        axis = (self.layer.axis or 0) % len(x.shape)
        length, found = x.shape[axis : axis + 1], plan.new(x.shape, x.dtype)
        plan.copy(plan.zero(x.dtype), found)
        (first, count), (occurrences, again) = (
            plan.output_counted(t, length) for t in (firsts, counts)
        )
        sizes = [count, again, plan.output_counted(values, x.shape, axis)[1]]
        args = UniqueArgs(
            search=_search(plan, x, axis, values=found, indices=first), counts=occurrences,
            inverse=plan.new(length, INT64), sizes=sizes, ascending=self.layer.ascending,
        )  # fmt: skip
        plan.step("unique", args, plan.slices(200 * x.size, 1), 32 * length[0])
        plan.store(values, found)
        plan.store(inverse, args.inverse)


@workload(indexing.NonZero)
class NonZeroWorkload(SearchWorkload[indexing.NonZero]):
    takes_empty = True

    def plan(self, plan: Planner) -> None:
        flags = plan.dense(plan.cast(plan.real(self.x), BOOL))
        rank = len(flags.shape)
        require(rank <= MAX_RANK, f"the cpu backend indexes at most {MAX_RANK} axes")
        positions, count = plan.output_counted(self.y, (rank, flags.size), axis=1)
        args = NonZeroArgs(
            flags=flags, positions=positions, count=count, rank=rank, sizes=flags.shape
        )
        plan.step("non_zero", args, plan.slices(flags.size * rank, 1))

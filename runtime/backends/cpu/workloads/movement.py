"""Layers that move elements. Most only make a view, which is copied if a reader needs it dense."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, TypeVar

import numpy as np

from ....network import INT32, INT64, DType, Layer, Node, Tensor, layers, require
from ....network.layers import indexing
from ...movement import (
    VIEWS,
    keeps_encoding,
    moved_tensors,
    padding_copies,
    padding_sources,
    parts_of,
    stored_refusal,
    viewed,
)
from ...planning import given_inputs
from ...views import Sizes, View
from ..arguments import MAX_RANK, Struct
from ..held import float_refusal, sign_offset
from ..planner import Planner
from .base import Workload, workload

L = TypeVar("L", bound=Layer)


class GatherArgs(Struct):
    """x is [outer, *lengths, inner_bytes]. Each of `count` indices has `depth` numbers."""

    depth: int
    lengths: Annotated[Sequence[int], MAX_RANK]
    x: View
    indices: View
    y: View
    outer: int
    inner_bytes: int
    count: int
    wide_indices: bool


@workload(*VIEWS)
class Movement(Workload[L]):
    """Between encodings, it moves real values."""

    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        return stored_refusal(node) if keeps_encoding(node) else float_refusal(moved_tensors(node))

    def prepare(self) -> None:
        self.as_held = keeps_encoding(self.node)

    def read(self, plan: Planner, tensor: Tensor) -> View:
        return plan.view(tensor) if self.as_held else plan.real(tensor)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, self.move(plan, self.read(plan, self.x), plan.shape(self.y)))

    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        given = given_inputs(self.node, plan.actual)
        return plan.reshape(viewed(self.layer, given, x, shape), shape)


@workload(layers.Reinterpret)
class Reinterpret(Workload[layers.Reinterpret]):
    refusal = staticmethod(stored_refusal)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, plan.view(self.x))


@workload(layers.Split)
class Split(Movement[layers.Split]):
    def plan(self, plan: Planner) -> None:
        outputs = self.node.outputs
        parts = parts_of(self.read(plan, self.x), self.layer.axis, list(map(plan.shape, outputs)))
        for tensor, part in zip(outputs, parts, strict=True):
            plan.store(tensor, part)


@workload(layers.Concat)
class Concat(Movement[layers.Concat]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        y, inputs = plan.new(shape, x.dtype), self.node.operands
        parts = parts_of(y, self.layer.axis, list(map(plan.shape, inputs)))
        for tensor, part in zip(inputs, parts, strict=True):
            plan.copy(self.read(plan, tensor), part)
        return y


def _add_gather(
    plan: Planner, x: View, axis: int, indices: View, shape: Sizes, depth: int = 1
) -> View:
    """Each index has `depth` numbers, for the axes from `axis` on."""
    require(depth <= MAX_RANK, f"an index has over {MAX_RANK} numbers; use the reference backend")
    x, indices, y = plan.dense(x), plan.dense(indices), plan.new(shape, x.dtype)
    outer, count = prod(x.shape[:axis]), indices.size // depth
    args = GatherArgs(
        depth=depth, lengths=x.shape[axis : axis + depth], x=x, indices=indices, y=y, outer=outer,
        inner_bytes=prod(x.shape[axis + depth :]) * x.dtype.itemsize, count=count,
        wide_indices=indices.dtype == INT64,
    )  # fmt: skip
    plan.step("gather", args, plan.tiles(y.size * 0.3 + outer * count * 4, outer * count))
    return y


@workload(layers.Gather)
class Gather(Movement[layers.Gather]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Gather | indexing.GatherNd)
        if node.layer.batch_dims:
            return "it has no kernel with batch axes"
        if node.operands[1].dtype not in (INT32, INT64):
            return "it needs int32 or int64 indices"
        return Movement.refusal(node)

    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        axis, indices = self.layer.axis % len(x.shape), self.node.operands[1]
        known = plan.sized(indices).value
        if known is not None and known.size == 1 and -x.shape[axis] <= known.item() < x.shape[axis]:
            index = known.item() % x.shape[axis]
            return plan.reshape(x.sliced(axis, range(index, index + 1)), shape)
        return _add_gather(plan, x, axis, plan.view(indices), shape)


@workload(indexing.GatherNd)
class GatherNd(Gather):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        indices = plan.view(self.node.operands[1])
        if not indices.shape[-1]:
            return x.broadcast(shape)
        return _add_gather(plan, x, 0, indices, shape, indices.shape[-1])


@workload(layers.Pad)
class Pad(Movement[layers.Pad]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        pads = plan.sized(self.node.operands[1]).ints
        if self.layer.mode is layers.PadMode.CONSTANT:
            y, fill = plan.new(shape, x.dtype), self._fill(plan, x.dtype)
            for source, target in padding_copies(x, y, pads):
                plan.copy(source or fill, target)
            return y
        for axis, pair in enumerate(zip(pads[::2], pads[1::2], strict=True)):
            if any(pair):
                plan.reserve(8 * (x.shape[axis] + shape[axis]))
                indices = plan.constant(padding_sources(self.layer, x.shape[axis], *pair))
                x = _add_gather(plan, x, axis, indices, (*shape[: axis + 1], *x.shape[axis + 1 :]))
        return x

    def _fill(self, plan: Planner, dtype: DType) -> View:
        if fill := self.node.input(2):
            return plan.reshape(self.read(plan, fill), ())
        if not self.as_held:
            return plan.constant(np.zeros((), dtype))
        zero = self.x.quantization.zero_point if self.x.quantization else 0
        return plan.constant(np.array(zero + sign_offset(self.x)).astype(dtype))

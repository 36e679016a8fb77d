"""Layers that move elements. Most only make a view, which is copied if a reader needs it dense."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, TypeVar

import numpy as np

from ....network import INT32, INT64, DType, Layer, Node, Tensor, layers, require
from ....network.layers import indexing
from ...element_types import is_movable, type_refusal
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


def _moved(node: Node) -> list[Tensor]:
    """The tensors whose elements reach the outputs, and those."""
    fill = node.operands[2:] if isinstance(node.layer, layers.Pad) else []
    return [*node.data, *fill, *node.outputs]


def _keeps_encoding(node: Node) -> bool:
    encodings = {tensor.info.encoding for tensor in _moved(node)}
    quantization = node.output.quantization
    return len(encodings) == 1 and (quantization is None or quantization.per_tensor)


class Movement(Workload[L]):
    """Between encodings, it moves real values."""

    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        if not _keeps_encoding(node):
            return float_refusal(_moved(node))
        unfit = (t for t in _moved(node) if not is_movable(t) or t.dtype != node.output.dtype)
        return next(map(type_refusal, unfit), None)

    def prepare(self) -> None:
        self.as_held = _keeps_encoding(self.node)

    def read(self, plan: Planner, tensor: Tensor) -> View:
        return plan.view(tensor) if self.as_held else plan.real(tensor)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, self.move(plan, self.read(plan, self.x), plan.shape(self.y)))

    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        return plan.reshape(x, shape)


workload(layers.Reshape, layers.Flatten, layers.Squeeze, layers.Unsqueeze)(Movement)


@workload(layers.Reinterpret)
class Reinterpret(Workload[layers.Reinterpret]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        same = node.output.dtype == node.operands[0].dtype
        return None if same and is_movable(node.output) else type_refusal(node.output)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, plan.view(self.x))


@workload(layers.Transpose)
class Transpose(Movement[layers.Transpose]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        return x.transposed(self.layer.permutation)


@workload(layers.Broadcast)
class Broadcast(Movement[layers.Broadcast]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        return x.broadcast(shape)


@workload(layers.Slice)
class Slice(Movement[layers.Slice]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        given: Any = [tensor and plan.sized(tensor) for tensor in self.node.inputs[1:]]
        cuts: Any = self.layer.bounds(len(shape), *given)
        for axis, start, end, step in cuts:
            x = x.sliced(axis, self.layer.indices(x.shape[axis], start, end, step))
        return x


@workload(layers.Split)
class Split(Movement[layers.Split]):
    def plan(self, plan: Planner) -> None:
        x, axis, start = self.read(plan, self.x), self.layer.axis, 0
        for tensor in self.node.outputs:
            end = start + plan.shape(tensor)[axis]
            plan.store(tensor, x.sliced(axis, range(start, end)))
            start = end


@workload(layers.Tile)
class Tile(Movement[layers.Tile]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        pairs = zip(shape, x.shape, strict=True)
        sizes = [n for whole, size in pairs for n in (whole // size, size)]
        strides = [n for stride in x.strides for n in (0, stride)]
        return plan.reshape(x.with_layout(tuple(sizes), tuple(strides)), shape)


@workload(layers.Concat)
class Concat(Movement[layers.Concat]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        y, axis, start = plan.new(shape, x.dtype), self.layer.axis, 0
        for tensor in self.node.operands:
            part = self.read(plan, tensor)
            plan.copy(part, y.sliced(axis, range(start, start + part.shape[axis])))
            start += part.shape[axis]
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
        amounts, mode = plan.sized(self.node.operands[1]).ints, self.layer.mode
        if mode is layers.PadMode.CONSTANT:
            return self._surround(plan, x, shape, amounts[::2])
        for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
            if any(pair):
                plan.reserve(8 * (x.shape[axis] + shape[axis]))
                kept = np.arange(x.shape[axis], dtype=INT64)[
                    max(-pair[0], 0) : min(pair[1], 0) or None
                ]
                require(kept.size, "an empty axis has no edge to repeat")
                indices = np.pad(kept, np.maximum(pair, 0), mode.value)
                grown = *shape[: axis + 1], *x.shape[axis + 1 :]
                x = _add_gather(plan, x, axis, plan.constant(indices), grown)
        return x

    def _surround(self, plan: Planner, x: View, shape: Sizes, befores: Sizes) -> View:
        """Fill the border of each axis in turn, then copy the input into what is left."""
        inside = y = plan.new(shape, x.dtype)
        fill = self._fill(plan, x.dtype)
        for axis, before in enumerate(befores):
            start = min(max(before, 0), shape[axis])
            end = max(min(before + x.shape[axis], shape[axis]), start)
            plan.copy(fill, inside.sliced(axis, range(start)))
            plan.copy(fill, inside.sliced(axis, range(end, shape[axis])))
            inside = inside.sliced(axis, range(start, end))
            x = x.sliced(axis, range(start - before, end - before))
        plan.copy(x, inside)
        return y

    def _fill(self, plan: Planner, dtype: DType) -> View:
        if fill := self.node.input(2):
            return plan.reshape(self.read(plan, fill), ())
        if not self.as_held:
            return plan.constant(np.zeros((), dtype))
        zero = self.x.quantization.zero_point if self.x.quantization else 0
        return plan.constant(np.array(zero + sign_offset(self.x)).astype(dtype))

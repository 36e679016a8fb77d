"""Layers that move elements. Most only make a view, which is copied if a reader needs it dense."""

from math import prod

import numpy as np

from ....network import INT32, INT64, LayerError, layers
from ..held import is_movable, float_refusal, sign_offset, type_refusal
from .base import Workload

from ..args cimport GatherArgs, kMaxRank
from ..planner cimport Planner


def _data(node):
    """The inputs whose elements reach the output."""
    if isinstance(node.layer, layers.Concat):
        return node.inputs
    fill = node.input(2) if isinstance(node.layer, layers.Pad) else None
    return [node.inputs[0], fill] if fill else node.inputs[:1]


def _keeps_encoding(node):
    encodings = {tensor.info.encoding for tensor in (*_data(node), *node.outputs)}
    quantization = node.output.quantization
    return len(encodings) == 1 and (quantization is None or quantization.per_tensor)


def _sizing(Planner plan, node):
    return [tensor and plan.actual.get(tensor, tensor) for tensor in node.inputs[1:]]


class Movement(Workload):
    """A subclass has `move(plan, view, output shape)`. Between encodings, it moves real values."""

    takes_empty = True

    @staticmethod
    def refusal(node):
        tensors = *_data(node), *node.outputs
        if not _keeps_encoding(node):
            return float_refusal(tensors)
        for tensor in tensors:
            if not is_movable(tensor) or tensor.dtype != node.output.dtype:
                return type_refusal(tensor)

    def prepare(self):
        self.as_held = _keeps_encoding(self.node)

    def read(self, Planner plan, tensor):
        return plan.view(tensor) if self.as_held else plan.real(tensor)

    def plan(self, Planner plan):
        plan.store(self.y, self.move(plan, self.read(plan, self.x), plan.shape(self.y)))


class Reinterpret(Workload):
    @staticmethod
    def refusal(node):
        same = node.output.dtype == node.inputs[0].dtype
        return None if same and is_movable(node.output) else type_refusal(node.output)

    def plan(self, Planner plan):
        plan.bind(self.y, plan.view(self.x))


class Reshape(Movement):
    def move(self, Planner plan, x, shape):
        return plan.reshape(x, shape)


class Transpose(Movement):
    def move(self, Planner plan, x, shape):
        return x.transposed(self.layer.permutation)


class Broadcast(Movement):
    def move(self, Planner plan, x, shape):
        return x.broadcast(shape)


class Slice(Movement):
    def move(self, Planner plan, x, shape):
        for axis, start, end, step in self.layer.bounds(len(shape), *_sizing(plan, self.node)):
            x = x.sliced(axis, self.layer.indices(x.shape[axis], start, end, step))
        return x


class Split(Movement):
    def plan(self, Planner plan):
        x, axis, start = self.read(plan, self.x), self.layer.axis, 0
        for tensor in self.node.outputs:
            end = start + plan.shape(tensor)[axis]
            plan.store(tensor, x.sliced(axis, range(start, end)))
            start = end


class Tile(Movement):
    def move(self, Planner plan, x, shape):
        sizes = [n for whole, size in zip(shape, x.shape) for n in (whole // size, size)]
        strides = [n for stride in x.strides for n in (0, stride)]
        return plan.reshape(x.with_layout(tuple(sizes), tuple(strides)), shape)


class Concat(Movement):
    def move(self, Planner plan, x, shape):
        y, axis, start = plan.new(shape, x.dtype), self.layer.axis, 0
        for tensor in self.node.inputs:
            part = self.read(plan, tensor)
            plan.copy(part, y.sliced(axis, range(start, start + part.shape[axis])))
            start += part.shape[axis]
        return y


cdef _add_gather(Planner plan, x, int axis, indices, shape, int depth=1):
    """Each index has `depth` numbers, for the axes from `axis` on."""
    if depth > kMaxRank:
        raise LayerError(f"an index has more than {kMaxRank} numbers; use the reference backend")
    x, indices, y = plan.dense(x), plan.dense(indices), plan.new(shape, x.dtype)
    outer, count = prod(x.shape[:axis]), indices.size // depth
    tiles = plan.tiles(y.size * 0.3 + outer * count * 4, outer * count)
    cdef GatherArgs* args = <GatherArgs*>plan.step("gather", sizeof(GatherArgs), tiles)
    args.x, args.indices, args.y = plan.ref(x), plan.ref(indices), plan.ref(y)
    args.outer, args.depth, args.count = outer, depth, count
    for place in range(depth):
        args.lengths[place] = x.shape[axis + place]
    args.inner_bytes = prod(x.shape[axis + depth :]) * x.dtype.itemsize
    args.wide_indices = indices.dtype == INT64
    return y


class Gather(Movement):
    @staticmethod
    def refusal(node):
        if node.layer.batch_dims:
            return "it has no kernel with batch axes"
        if node.inputs[1].dtype not in (INT32, INT64):
            return "it needs int32 or int64 indices"
        return Movement.refusal(node)

    def move(self, Planner plan, x, shape):
        axis, indices = self.layer.axis % len(x.shape), self.node.inputs[1]
        known = plan.actual.get(indices, indices).value
        if known is not None and known.size == 1 and -x.shape[axis] <= known.item() < x.shape[axis]:
            index = known.item() % x.shape[axis]
            return plan.reshape(x.sliced(axis, range(index, index + 1)), shape)
        return _add_gather(plan, x, axis, plan.view(indices), shape)


class GatherNd(Gather):
    def move(self, Planner plan, x, shape):
        indices = plan.view(self.node.inputs[1])
        if not indices.shape[-1]:
            return x.broadcast(shape)
        return _add_gather(plan, x, 0, indices, shape, indices.shape[-1])


class Pad(Movement):
    def move(self, Planner plan, x, shape):
        amounts = _sizing(plan, self.node)[0].ints
        pads = list(zip(amounts[::2], amounts[1::2]))
        if self.layer.mode is layers.PadMode.CONSTANT:
            return self.surround(plan, x, shape, pads)
        for axis, pair in enumerate(pads):
            if any(pair):
                plan.reserve(8 * (x.shape[axis] + shape[axis]))
                kept = np.arange(x.shape[axis])[max(-pair[0], 0) : min(pair[1], 0) or None]
                if not kept.size:
                    raise LayerError("an empty axis has no edge to repeat")
                indices = np.pad(kept, np.maximum(pair, 0), self.layer.mode.value).astype(INT64)
                grown = *shape[: axis + 1], *x.shape[axis + 1 :]
                x = _add_gather(plan, x, axis, plan.constant(indices), grown)
        return x

    def surround(self, Planner plan, x, shape, pads):
        """Fill the border of each axis in turn, then copy the input into what is left."""
        inside = y = plan.new(shape, x.dtype)
        fill = self.fill(plan, x.dtype)
        for axis, (before, _) in enumerate(pads):
            start = min(max(before, 0), shape[axis])
            end = max(min(before + x.shape[axis], shape[axis]), start)
            plan.copy(fill, inside.sliced(axis, range(start)))
            plan.copy(fill, inside.sliced(axis, range(end, shape[axis])))
            inside = inside.sliced(axis, range(start, end))
            x = x.sliced(axis, range(start - before, end - before))
        plan.copy(x, inside)
        return y

    def fill(self, Planner plan, dtype):
        if self.node.input(2):
            return plan.reshape(self.read(plan, self.node.inputs[2]), ())
        if not self.as_held:
            return plan.constant(np.zeros((), dtype))
        zero = self.x.quantization.zero_point if self.x.quantization else 0
        return plan.constant(np.array(zero + sign_offset(self.x)).astype(dtype))

"""Layers that move elements. Most only make a view, which is copied if a reader needs it dense.

Fill is a Broadcast and stack a Concat. The space and depth moves are Reshape and Transpose.
"""

from abc import abstractmethod

import numpy as np

from ....network import Node, Tensor, layers, require
from ...element_types import float_refusal, is_movable, type_refusal
from ...planning import BYTES_TO_MAKE_TAP
from ...views import Sizes
from ..operands import Operand
from ..planner import Planner
from .base import Workload
from .spatial import resample


def _data_inputs(node: Node) -> list[Tensor]:
    """The outputs, and the inputs whose elements reach them."""
    sizing = node.layer.sizing_inputs
    return [*(t for i, t in enumerate(node.inputs) if t and i not in sizing), *node.outputs]


def _keeps_encoding(node: Node) -> bool:
    quantization = node.output.quantization
    kinds = {(tensor.dtype, tensor.quantization) for tensor in _data_inputs(node)}
    return len(kinds) == 1 and (quantization is None or quantization.per_tensor)


class Movement(Workload):
    """Between encodings, it moves real values."""

    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        if not _keeps_encoding(node):
            return float_refusal(_data_inputs(node))
        return None if is_movable(node.output) else type_refusal(node.output)

    def read(self, plan: Planner, tensor: Tensor) -> Operand:
        return plan.stored(tensor) if _keeps_encoding(self.node) else plan.real(tensor)


class Viewing(Movement):
    def plan(self, plan: Planner) -> None:
        plan.bind(self.y, self.move(plan, self.read(plan, self.x), plan.shape(self.y)))

    @abstractmethod
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand: ...


class Reshape(Viewing):
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand:
        return plan.reshape(x, shape)


class Transpose(Viewing):
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand:
        return x.seen_as(x.view.transposed(self.layer.permutation))


class Broadcast(Viewing):
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand:
        return x.seen_as(x.view.broadcast(shape))


class Slice(Viewing):
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand:
        view, bounds = x.view, [tensor and plan.actual(tensor) for tensor in self.node.inputs[1:]]
        for axis, *cut in self.layer.bounds(len(shape), *bounds):
            view = view.sliced(axis, self.layer.indices(view.shape[axis], *cut))
        return x.seen_as(view)


class Tile(Viewing):
    def move(self, plan: Planner, x: Operand, shape: Sizes) -> Operand:
        pairs = zip(shape, x.view.shape, strict=True)
        sizes = tuple(n for whole, size in pairs for n in (whole // size, size))
        strides = tuple(n for stride in x.view.strides for n in (0, stride))
        return plan.reshape(x.seen_as(x.view.with_layout(sizes, strides)), shape)


class Reinterpret(Workload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        same = node.output.dtype == node.operands[0].dtype
        return None if same and is_movable(node.output) else type_refusal(node.output)

    def plan(self, plan: Planner) -> None:
        plan.bind(self.y, Operand(plan.stored(self.x).view, self.y.quantization))


class Split(Movement):
    def plan(self, plan: Planner) -> None:
        x, axis, start = self.read(plan, self.x), self.layer.axis, 0
        for tensor in self.node.outputs:
            end = start + plan.shape(tensor)[axis]
            plan.bind(tensor, x.seen_as(x.view.sliced(axis, range(start, end))))
            start = end


class Concat(Movement):
    def plan(self, plan: Planner) -> None:
        y, axis, start = plan.result(), self.layer.axis, 0
        for tensor in self.node.operands:
            end = start + plan.shape(tensor)[axis]
            plan.copy(self.read(plan, tensor), y.seen_as(y.view.sliced(axis, range(start, end))))
            start = end


class Pad(Movement):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Pad)
        plain = node.layer.mode is layers.PadMode.CONSTANT
        return Movement.refusal(node) if plain else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        amounts = plan.actual(self.node.operands[1]).ints
        pads = list(zip(amounts[::2], amounts[1::2], strict=True))
        if self.layer.mode is layers.PadMode.CONSTANT:
            self._surround(plan, [before for before, _ in pads])
            return
        tables = {}
        for axis, (size, (before, after)) in enumerate(zip(plan.shape(self.x), pads, strict=True)):
            if before or after:
                plan.reserve(BYTES_TO_MAKE_TAP * (size + max(before, 0) + max(after, 0)))
                kept = np.arange(size)[max(-before, 0) : min(after, 0) or None]
                require(kept.size, "an empty axis has no edge to repeat")
                sources = np.pad(kept, (max(before, 0), max(after, 0)), self.layer.mode.value)
                tables[axis] = sources[:, None], np.ones(len(sources))
        resample(plan, plan.real(self.x), tables)

    def _surround(self, plan: Planner, starts: list[int]) -> None:
        """Fill the border of each axis in turn, then copy the input into what is left."""
        x, y, fill = self.read(plan, self.x), plan.result(), self._fill(plan)
        for axis, (before, size) in enumerate(zip(starts, plan.shape(self.y), strict=True)):
            start = min(max(before, 0), size)
            end = max(min(before + x.view.shape[axis], size), start)
            for border in (range(start), range(end, size)):
                plan.copy(fill, y.seen_as(y.view.sliced(axis, border)))
            y = y.seen_as(y.view.sliced(axis, range(start, end)))
            x = x.seen_as(x.view.sliced(axis, range(start - before, end - before)))
        plan.copy(x, y)

    def _fill(self, plan: Planner) -> Operand:
        if given := self.node.input(2):
            fill = self.read(plan, given)
            require(fill.view.size == 1, "the fill must be one number")
            return plan.reshape(fill, ())
        quantization = self.y.quantization
        zero = np.array(quantization.zero_point if quantization else 0).astype(self.y.dtype)
        return plan.constant(zero)._replace(quantization=quantization)

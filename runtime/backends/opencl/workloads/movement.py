"""Layers that move elements. Most only make a view, which is copied if a reader needs it dense.

Fill is a Broadcast and stack a Concat. The space and depth moves are Reshape and Transpose.
"""

import numpy as np

from ....network import Node, Tensor, layers
from ...element_types import float_refusal
from ...movement import (
    keeps_encoding,
    movement_refusal,
    padding_copies,
    padding_sources,
    parts_of,
    stored_refusal,
    viewed,
)
from ...planning import BYTES_TO_MAKE_TAP
from ..operands import Operand
from ..planner import ClPlanner
from .base import ClWorkload
from .spatial import resample


class ClMovementWorkload(ClWorkload):
    """These workloads move stored bits, or real values where the encoding changes."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        return movement_refusal(node, float_refusal)

    def read(self, plan: ClPlanner, tensor: Tensor) -> Operand:
        return plan.stored(tensor) if keeps_encoding(self.node) else plan.real(tensor)


class ClViewingWorkload(ClMovementWorkload):
    def plan(self, plan: ClPlanner) -> None:
        x, shape = self.read(plan, self.x), plan.shape(self.y)
        given = [tensor and plan.sized(tensor) for tensor in self.node.inputs]
        plan.bind(self.y, plan.reshape(x.seen_as(viewed(self.layer, given, x.view, shape)), shape))


class ClReinterpretWorkload(ClWorkload):
    refusal = staticmethod(stored_refusal)

    def plan(self, plan: ClPlanner) -> None:
        plan.bind(self.y, Operand(plan.stored(self.x).view, self.y.quantization))


class ClSplitWorkload(ClMovementWorkload):
    def plan(self, plan: ClPlanner) -> None:
        x, outputs = self.read(plan, self.x), self.node.outputs
        parts = parts_of(x.view, self.layer.axis, list(map(plan.shape, outputs)))
        for tensor, part in zip(outputs, parts, strict=True):
            plan.bind(tensor, x.seen_as(part))


class ClConcatWorkload(ClMovementWorkload):
    def plan(self, plan: ClPlanner) -> None:
        y, inputs = plan.result(self.node), self.node.operands
        parts = parts_of(y.view, self.layer.axis, list(map(plan.shape, inputs)))
        for tensor, part in zip(inputs, parts, strict=True):
            plan.copy(self.read(plan, tensor), y.seen_as(part))


class ClPadWorkload(ClMovementWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Pad)
        plain = node.layer.mode is layers.PadMode.CONSTANT
        return ClMovementWorkload.refusal(node) if plain else ClWorkload.refusal(node)

    def plan(self, plan: ClPlanner) -> None:
        amounts = plan.sized(self.node.operands[1]).ints
        pads = list(zip(amounts[::2], amounts[1::2], strict=True))
        if self.layer.mode is layers.PadMode.CONSTANT:
            x, y, fill = self.read(plan, self.x), plan.result(self.node), self._fill(plan)
            for source, target in padding_copies(x.view, y.view, amounts):
                plan.copy(x.seen_as(source) if source else fill, y.seen_as(target))
            return
        tables = {}
        for axis, (size, (before, after)) in enumerate(zip(plan.shape(self.x), pads, strict=True)):
            if before or after:
                plan.reserve(BYTES_TO_MAKE_TAP * (size + max(before, 0) + max(after, 0)))
                sources = padding_sources(self.layer, size, before, after)
                tables[axis] = sources[:, None], np.ones(len(sources))
        resample(plan, self.node, plan.real(self.x), tables)

    def _fill(self, plan: ClPlanner) -> Operand:
        if given := self.node.input(2):
            return plan.reshape(self.read(plan, given), ())
        quantization = self.y.quantization
        zero = np.array(quantization.zero_point if quantization else 0).astype(self.y.dtype)
        return plan.constant(zero)._replace(quantization=quantization)

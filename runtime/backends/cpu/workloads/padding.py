"""Runs Pad, as copies between views of the input and the output.

Borders that repeat the input are copied with a stride of 0, 1 or -1. Pads that are negative, or as
wide as their axis, are gathered by a table of indices instead.
"""

import numpy as np

from ....network import INT64, DType, layers
from ...movement import padding_copies, padding_sources
from ...views import Sizes, View
from ..arguments.storage import sign_offset
from ..planning.planner import Planner
from .base import workload
from .indexing import add_take
from .movement import MovementWorkload


def add_padding(plan: Planner, x: View, pads: Sizes, fill: View) -> View:
    """Return x padded with a constant. `pads` has each axis's count before, and then after."""
    shape = tuple(size + sum(pads[2 * at : 2 * at + 2]) for at, size in enumerate(x.shape))
    y = plan.new(shape, x.dtype)
    for source, target in padding_copies(x, y, pads):
        plan.copy(source or fill, target)
    return y


@workload(layers.Pad)
class PadWorkload(MovementWorkload[layers.Pad]):
    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        pads = plan.sized(self.node.operands[1]).ints
        if self.layer.mode is layers.PadMode.CONSTANT:
            return add_padding(plan, x, pads, self._fill(plan, x.dtype))
        pairs = list(zip(pads[::2], pads[1::2], strict=True))
        if all(0 <= pad < size for pair, size in zip(pairs, x.shape, strict=True) for pad in pair):
            return self._by_copies(plan, x, pairs, plan.new(shape, x.dtype))
        for axis, pair in enumerate(pairs):
            if any(pair):
                plan.reserve(INT64.itemsize * (x.shape[axis] + shape[axis]))
                numbers = self.layer, x.shape[axis], *pair
                sources = plan.constant(INT64, (shape[axis],), padding_sources, *numbers)
                x = add_take(plan, x, axis, sources)
        return x

    def _by_copies(self, plan: Planner, x: View, pairs: list[tuple[int, int]], y: View) -> View:
        """Fill in y an axis at a time, copying each border from what is there already."""

        def filled(first: int) -> View:
            part = y
            for axis in range(first, len(pairs)):
                part = part.sliced(axis, pairs[axis][0], x.shape[axis])
            return part

        plan.copy(x, filled(0))
        for axis, (before, after) in enumerate(pairs):
            part, end = filled(axis + 1), before + x.shape[axis]
            left, right, step = {
                layers.PadMode.EDGE: (before, end - 1, 0),
                layers.PadMode.REFLECT: (2 * before, end - 2, -1),
                layers.PadMode.SYMMETRIC: (2 * before - 1, end - 1, -1),
                layers.PadMode.WRAP: (end - before, before, 1),
            }[self.layer.mode]
            plan.copy(part.sliced(axis, left, before, step), part.sliced(axis, 0, before))
            plan.copy(part.sliced(axis, right, after, step), part.sliced(axis, end, after))
        return y

    def _fill(self, plan: Planner, dtype: DType) -> View:
        if fill := self.node.input(2):
            view = plan.reshape(self.read(plan, fill), ())
            return view if view.dtype == dtype else plan.cast(view, dtype)
        if not self.moves_stored_values or not self.x.quantization:
            return plan.zero(dtype)
        zero_point = self.x.quantization.zero_point + sign_offset(self.x)
        return plan.number(np.array(zero_point).astype(dtype).item(), dtype)

"""Rotary embeddings, as a step for each half of the pairs."""

from itertools import accumulate

from ....network.layers import Concat, Op, fused
from ...views import View
from ..planner import Planner
from .base import Workload, workload


@workload(fused.RotaryEmbedding)
class RotaryEmbedding(Workload[fused.RotaryEmbedding]):
    def suits(self, plan: Planner) -> bool:
        """Each part of the join must be a part of the result, which nothing has broadcast."""
        layer = self.layer
        return not layer.whole or plan.shape(layer.join.output) == plan.shape(self.y)

    def plan(self, plan: Planner) -> None:
        layer, y = self.layer, plan.output(self.y)
        assert isinstance(layer.join.layer, Concat)
        axis, parts = layer.join.layer.axis, layer.join.operands
        ends = list(accumulate(plan.shape(part)[axis] for part in parts))
        spans = list(map(range, [0, *ends], ends))
        a, b, cos, sin = map(plan.view, (layer.a, layer.b, layer.cosines, layer.sines))
        for half, (op, own, other) in enumerate([(Op.SUB, a, b), (Op.ADD, b, a)]):
            target = y.sliced(axis, spans[half])
            if layer.whole:
                x, c, s = (
                    view.broadcast(y.shape).sliced(axis, spans[half])
                    for view in (plan.view(layer.whole), cos, sin)
                )
                _rotate(plan, op, target, x, c, other, s)
            elif seen := target.reshaped(plan.shape(layer.turned[half])):
                _rotate(plan, op, seen, own, cos, other, sin)
            else:
                turned = plan.new(plan.shape(layer.turned[half]))
                _rotate(plan, op, turned, own, cos, other, sin)
                plan.copy(plan.reshape(turned, target.shape), target)
        for part, span in zip(parts[2:], spans[2:], strict=True):
            plan.copy(plan.view(part), y.sliced(axis, span))


def _rotate(plan: Planner, op: Op, y: View, *factors: View) -> None:
    plan.elementwise("rotate", [y, *(view.broadcast(y.shape) for view in factors)], 0.4, op=op)

"""Runs fused rotary position embeddings.

The first and the second features of the pairs each take one step, which writes straight into its
part of the output. So the body's concatenation costs nothing.
"""

from ....network.layers import Concat, Op, fused
from ...movement import parts_of
from ...views import View
from ..planning.planner import Planner
from .base import Workload, workload


@workload(fused.RotaryEmbedding)
class RotaryEmbeddingWorkload(Workload[fused.RotaryEmbedding]):
    def suits(self, plan: Planner) -> bool:
        """Return whether the concatenation has the result's shape, so that it is not broadcast."""
        layer = self.layer
        return not layer.whole or plan.shape(layer.join.output) == plan.shape(self.y)

    def plan(self, plan: Planner) -> None:
        layer, y = self.layer, plan.output(self.y)
        assert isinstance(layer.join.layer, Concat)
        axis, shapes = layer.join.layer.axis, list(map(plan.shape, layer.join.operands))
        targets = parts_of(y, axis, shapes)
        a, b, cos, sin = map(plan.view, (layer.a, layer.b, layer.cosines, layer.sines))
        for half, (op, features, partners) in enumerate([(Op.SUB, a, b), (Op.ADD, b, a)]):
            target = targets[half]
            if layer.whole:
                full = (view.broadcast(y.shape) for view in (plan.view(layer.whole), cos, sin))
                x, c, s = (parts_of(view, axis, shapes)[half] for view in full)
                _rotate(plan, op, target, x, c, partners, s)
            elif reshaped := target.reshaped(plan.shape(layer.rotated[half])):
                _rotate(plan, op, reshaped, features, cos, partners, sin)
            else:
                rotated = plan.new(plan.shape(layer.rotated[half]))
                _rotate(plan, op, rotated, features, cos, partners, sin)
                plan.copy(plan.reshape(rotated, target.shape), target)
        for part, target in zip(layer.join.operands[2:], targets[2:], strict=True):
            plan.copy(plan.view(part), target)


def _rotate(plan: Planner, op: Op, y: View, *factors: View) -> None:
    plan.elementwise("rotate", [y, *(view.broadcast(y.shape) for view in factors)], 0.4, op=op)

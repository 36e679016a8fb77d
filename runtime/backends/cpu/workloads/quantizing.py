"""Dynamic quantization as a layer of its own."""

from ....network import FLOAT32, INT32, Node, layers
from ..arguments.storage import float_refusal
from ..formats.dynamic import add_codes
from ..planning.planner import Planner
from .base import Workload, workload


@workload(layers.DynamicQuantize)
class DynamicQuantizeWorkload(Workload[layers.DynamicQuantize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs)

    def plan(self, plan: Planner) -> None:
        codes, row = add_codes(plan, plan.real(self.x), by_row=False)
        scale = row._replace(dtype=FLOAT32, shape=(), strides=())
        zero_point = scale._replace(dtype=INT32, base=FLOAT32.itemsize)
        for tensor, view in zip(self.node.outputs, (codes, scale, zero_point), strict=True):
            plan.store(tensor, view)

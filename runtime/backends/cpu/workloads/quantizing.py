"""Runs a DynamicQuantize that no product has absorbed.

It adds the same steps as a dynamically quantized product does for its input. The scale and the zero
point are then views of the record that those steps write.
"""

from ....network import FLOAT32, INT32, Node, layers
from ..arguments.storage import float_refusal
from ..formats.dynamic import add_dynamic_quantize
from ..planning.planner import Planner
from .base import Workload, workload


@workload(layers.DynamicQuantize)
class DynamicQuantizeWorkload(Workload[layers.DynamicQuantize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal(node.inputs)

    def plan(self, plan: Planner) -> None:
        quantized, record = add_dynamic_quantize(plan, plan.real(self.x), by_row=False)
        scale = record._replace(dtype=FLOAT32, shape=(), strides=())
        zero_point = scale._replace(dtype=INT32, base=FLOAT32.itemsize)
        for tensor, view in zip(self.node.outputs, (quantized, scale, zero_point), strict=True):
            plan.store(tensor, view)

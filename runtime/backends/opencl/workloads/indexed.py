"""Layers whose indices are data: Gather, and the Append of a KV cache.

They move stored bits, so one kernel serves every dtype of up to 8 bytes.
"""

from math import prod

from ....network import Node
from ...movement import stored_refusal
from ..planner import ClPlanner
from .base import ClWorkload, plain_refusal


class ClIndexedWorkload(ClWorkload):
    @staticmethod
    def refusal(node: Node) -> str | None:
        (x, indices), scales = node.operands[:2], node.output.quantization
        if x.quantization != scales or (scales and not scales.per_tensor):
            return "it moves only quantized values that keep their one scale"
        return stored_refusal(node) or plain_refusal([indices])


class ClGatherWorkload(ClIndexedWorkload):
    def plan(self, plan: ClPlanner) -> None:
        shape, batch = plan.shape(self.x), self.layer.batch_dims
        axis, given = self.layer.axis % len(shape), self.node.operands[1]
        length, x = shape[axis], plan.dense(plan.stored(self.x))
        complaint = f"the index {{}} is out of range for a size of {length}"
        indices, y = plan.checked(given, range(-length, length), complaint), plan.result(self.node)
        if not length:  # No index is valid, so the check refuses the run.
            return
        sizes = (
            prod(shape[batch:axis]),
            length,
            prod(plan.shape(given)[batch:]),
            prod(shape[axis + 1 :]),
        )
        plan.launch("indexed", "gather", y.view.size, y, x, indices, *sizes, y.view.dtype.itemsize)


class ClAppendWorkload(ClIndexedWorkload):
    def plan(self, plan: ClPlanner) -> None:
        fresh, given = plan.dense(plan.stored(self.x)), self.node.input(3)
        cache = plan.dense(plan.stored(given)) if given else fresh
        (_, heads, room, size), added = plan.shape(self.y), fresh.view.shape[2]
        cached = cache.view.shape[2] if given else 0
        allowed = range(min(cached, room - added) + 1)
        starts = plan.checked(
            self.node.operands[1], allowed, "the position {} does not fit the cache"
        )
        y, sizes = plan.result(self.node), (heads, room, added, cached, size)
        arguments = y, fresh, cache, starts, *sizes, y.view.dtype.itemsize
        plan.launch("indexed", "append", y.view.size, *arguments)

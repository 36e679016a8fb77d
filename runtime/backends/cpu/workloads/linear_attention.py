"""Runs linear attention. Tiles split the sequences' heads, which are separate recurrences."""

from ....network import FLOAT32, Node
from ....network.layers.linear_attention import LinearAttention
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload


class LinearAttentionArgs(Struct):
    query: View
    key: View
    value: View
    first_state: View
    decay: View
    rate: View
    y: View
    state: View
    batch: int
    time: int
    query_heads: int
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    # A head's decay has this many factors: 1, `key_size`, or 0 if there is no decay.
    factors: int
    has_rate: bool
    # Scratch has a weight for each row of the state at its start, and the update here.
    update_offset: int


@workload(LinearAttention)
class LinearAttentionWorkload(Workload[LinearAttention]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.operands, *node.outputs))

    def plan(self, plan: Planner) -> None:
        query, key, value, first_state = (plan.dense(plan.real(t)) for t in self.node.operands[:4])
        decay, rate = (t and plan.dense(plan.real(t)) for t in map(self.node.input, (4, 5)))
        y, state = (plan.new(plan.shape(t)) for t in self.node.outputs)
        batch, heads, key_size, value_size = state.shape
        scratch = ScratchLayout()
        scratch.add(key_size, FLOAT32)
        args = LinearAttentionArgs(
            query=query,
            key=key,
            value=value,
            first_state=first_state,
            decay=decay or plan.zero(FLOAT32),
            rate=rate or plan.zero(FLOAT32),
            y=y,
            state=state,
            batch=batch,
            time=y.shape[1],
            query_heads=query.shape[2],
            key_heads=key.shape[2],
            value_heads=heads,
            key_size=key_size,
            value_size=value_size,
            factors=decay.shape[3] if decay else 0,
            has_rate=bool(rate),
            update_offset=scratch.add(value_size, FLOAT32),
        )
        tiles = plan.tiles(0.4 * y.size * key_size, batch * heads)
        plan.step("attend_linearly", args, tiles, scratch.size)
        for tensor, view in zip(self.node.outputs, (y, state), strict=True):
            plan.store(tensor, view)

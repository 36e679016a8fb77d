"""Turns the times of a plan's steps into a row for each layer."""

from collections import defaultdict

from ...network import Node
from ...network.layers.fused import plain_nodes
from ..backend import Call
from ..planning import timing
from .executor import Plan


def record(call: Call, plan: Plan, seconds: list[float], isa: str) -> None:
    assert call.timings is not None
    steps: defaultdict[Node, list[int]] = defaultdict(list)
    for index, (node, _) in enumerate(plan.labels):
        steps[node].append(index)
    for row in plan.rows:
        own = sorted(index for node in plain_nodes([row]) for index in steps[node])
        kernels = "+".join(dict.fromkeys(plan.labels[index][1] for index in own)) or "view"
        spent = sum(seconds[index] for index in own)
        call.timings.append(timing(row, plan.tensors, "cpu", f"{kernels} ({isa})", spent))
        alive = [_alive(plan, index) for index in own]
        call.live_bytes.append(max(alive, key=lambda sizes: sum(sizes.values()), default={}))
    call.arena_bytes += plan.arena_bytes


def _alive(plan: Plan, step: int) -> dict[str, int]:
    sizes: defaultdict[str, int] = defaultdict(int)
    for buffer, tensor in plan.buffers.items():
        if buffer.first <= step <= buffer.last:
            name = (tensor.name if tensor else "") or plan.labels[buffer.first][0].name
            sizes[name] += buffer.size
    return dict(sizes)

"""Turns the times of a plan's steps into a row for each layer."""

from collections import defaultdict
from typing import Any

import numpy as np

from ....network import Array, Node, Tensor
from ....network.layers.fused import plain_nodes
from ....network.tape import Traced
from ...backend import Call
from ...planning import timing
from ..executor import Plan
from ..planning.template import PlannedNode

TALLY = np.dtype([("seconds", np.float64), ("calls", np.int64)])


def record(call: Call, plan: Plan, tallies: Array, isa: str) -> None:
    """A layer in a loop has a row for each turn, and one in a branch that was not taken none."""
    assert call.timings is not None
    labels, seconds = plan.template.steps.labels, tallies["seconds"].tolist()
    calls = [*tallies["calls"].tolist(), 0]
    steps: defaultdict[Node, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        steps[label.node].append(index)
    for row in plan.template.rows:
        count = calls[row.position] if row.resolved is not plan.template.rows[0].resolved else 1
        if not count:
            continue
        own = sorted(index for node in plain_nodes([row.node]) for index in steps[node])
        kernels = "+".join(dict.fromkeys(labels[index].kernel for index in own)) or "view"
        spent = sum(seconds[index] for index in own) / count
        one = timing(row.node, _tensors(plan, row), "cpu", f"{kernels} ({isa})", spent)
        alive = [_alive(plan, index) for index in own]
        call.timings += [one] * count
        call.live_bytes += [max(alive, key=lambda sizes: sum(sizes.values()), default={})] * count
    call.use_arena("cpu", plan.arena_bytes)


def _tensors(plan: Plan, row: PlannedNode) -> dict[Tensor, Tensor]:
    """Those of the row, with this plan's sizes."""

    def resized(tensor: Tensor) -> Tensor:
        shape: Any = tensor.shape
        sizes = tuple(plan.values[n.slot] if type(n) is Traced else n for n in shape)
        return Tensor(tensor.info._replace(shape=sizes), tensor.name)

    own = (t for node in plain_nodes([row.node]) for t in (*node.operands, *node.outputs))
    return {tensor: resized(row.resolved[tensor]) for tensor in own if tensor in row.resolved}


def _alive(plan: Plan, step: int) -> dict[str, int]:
    template, sizes = plan.template, defaultdict[str, int](int)
    for (_, size, first, last), tensor in zip(
        template.arena, template.holders.values(), strict=True
    ):
        if first <= step <= last:
            name = (tensor.name if tensor else "") or template.steps.labels[first].node.name
            sizes[name] += plan.values[size]
    return dict(sizes)

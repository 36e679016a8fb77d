"""Makes a profile's rows from the time and the calls that the executor tallies for each step."""

from collections import defaultdict
from typing import Any

import numpy as np

from ....network import Array, Node, Tensor
from ....network.layers.fused import plain_nodes
from ....network.tape import Traced
from ...backend import Call
from ...planning import kernel_names, peak_live_bytes, timing
from ..executor import Plan
from ..planning.template import PlannedNode

TALLY = np.dtype([("seconds", np.float64), ("calls", np.int64)])


def record(call: Call, plan: Plan, tallies: Array, isa: str) -> None:
    """Add a row to the call's profile for each time that a node ran.

    A node in a loop gets one for each iteration, and one in a branch that was not taken gets none.
    """
    assert call.timings is not None
    labels, seconds = plan.template.steps.labels, tallies["seconds"].tolist()
    calls = [*tallies["calls"].tolist(), 0]
    steps: defaultdict[Node, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        steps[label.node].append(index)
    buffers = _arena_buffers(plan)
    for row in plan.template.rows:
        count = calls[row.position] if row.resolved is not plan.template.rows[0].resolved else 1
        if not count:
            continue
        indices = sorted(index for node in plain_nodes([row.node]) for index in steps[node])
        kernels = kernel_names(labels[index].kernel for index in indices)
        spent = sum(seconds[index] for index in indices) / count
        result = timing(row.node, _tensors(plan, row), "cpu", f"{kernels} ({isa})", spent)
        call.timings += [result] * count
        call.live_bytes += [peak_live_bytes(indices, buffers)] * count
    call.use_arena("cpu", plan.arena_bytes)


def _tensors(plan: Plan, row: PlannedNode) -> dict[Tensor, Tensor]:
    """Return the row's tensors with this plan's sizes in place of the traced ones."""

    def resized(tensor: Tensor) -> Tensor:
        shape: Any = tensor.shape
        sizes = tuple(plan.values[n.slot] if type(n) is Traced else n for n in shape)
        return Tensor(tensor.info._replace(shape=sizes), tensor.name)

    tensors = (t for node in plain_nodes([row.node]) for t in (*node.operands, *node.outputs))
    return {t: resized(row.resolved[t]) for t in tensors if t in row.resolved}


def _arena_buffers(plan: Plan) -> list[tuple[str, int, int, int]]:
    """Return each buffer's name, size, and first and last step."""
    template, buffers = plan.template, []
    pairs = zip(template.arena, template.holders.values(), strict=True)
    for (_, size, first, last), tensor in pairs:
        name = (tensor.name if tensor else "") or template.steps.labels[first].node.name
        buffers.append((name, plan.values[size], first, last))
    return buffers

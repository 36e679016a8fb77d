"""Makes a template of a planner's steps: binds the outputs, and lays out the arena.

This comes last, because only then is it known which buffers are outputs and how long each lives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ....memory.layout import lay_out
from ....network import Array, DType, Tensor
from ....network.limits import limit
from ....network.tape import Tape, maximum, recorded, same, untraced
from ...backend import Segment
from ...shape_arithmetic import array_of, is_traced
from ...views import Sizes
from .batches import Parts
from .planner import Planner
from .template import Template

# Ctrl-C is heard in plans that take long enough for that to matter.
_CYCLES_OF_LONG_PLAN = 1e7

_array = recorded(array_of)

_Output = tuple[int, Sizes, DType] | Array


@dataclass(slots=True)
class _Extent:
    size: int
    first: int
    last: int


def finish(plan: Planner, segment: Segment, tape: Tape, parts: Parts | None) -> Template:
    """Return the template of the planner's steps.

    The steps write straight into the caller's arrays where they can, and the other buffers are laid
    out in the arena. With `parts`, the steps are for one part of the batch.
    """
    outputs, counted = [_export(plan, tensor) for tensor in segment.outputs], []
    for index, tensor in enumerate(segment.outputs):
        if tensor in plan.counted:
            axis, count = plan.counted[tensor]
            count.buffer.last = plan.position
            counted.append((index, axis, count.buffer.slot))
    batch = _repeat(plan, segment.outputs, outputs, parts) if parts else (1, 1, ())
    computed = [output for output in outputs if type(output) is tuple]
    size = sum(prod(shape) * dtype.itemsize for _, shape, dtype in computed)
    in_arena = [buffer for buffer in plan.buffers if not buffer.external and buffer.first >= 0]
    offsets, _ = lay_out([_Extent(untraced(b.size), b.first, b.last) for b in in_arena])
    by_offset = sorted(zip(offsets, in_arena, strict=True), key=lambda pair: pair[0])
    holders = {view.buffer: tensor for tensor, view in reversed(plan.views.items())}
    is_long = bool(plan.loops) or _is_long(*batch[:2], *plan.cycles)
    scratch = (maximum(0, *plan.scratch) + 255) & ~127
    summary = _summary((scratch, size + plan.reserved, is_long), batch, *outputs)
    return Template(
        segment=segment,
        tape=tape,
        steps=plan.steps,
        rows=plan.rows,
        slot_count=len(plan.buffers),
        input_slots=[view.buffer.slot if view else 0 for view in plan.inputs.values()],
        arena=[(b.slot, tape.slot(b.size), b.first, b.last) for _, b in by_offset],
        offsets=[offset for offset, _ in by_offset],
        holders={buffer: holders.get(buffer) for _, buffer in by_offset},
        counted=counted,
        may_exceed_limit=plan.may_exceed_limit,
        first_loop=next(iter(plan.loops), None),
        max_iterations=limit("loop_turns"),
        summary=tape.slot(summary),
    )


@recorded
def _is_long(count: int, size: int, *cycles: float) -> bool:
    return sum(cycles) * count / size > _CYCLES_OF_LONG_PLAN


@recorded
def _summary(totals: Any, batch: Any, *outputs: _Output) -> list[Any]:
    return [*totals, batch, outputs]


def _repeat(
    plan: Planner, tensors: Sequence[Tensor], outputs: list[_Output], parts: Parts
) -> tuple[int, int, Sizes]:
    """Give the outputs the whole batch's shape, and return how the executor walks the parts.

    That is the batch's size, a part's size, and the bytes by which each item moves each buffer.
    """
    item_bytes = [0] * len(plan.buffers)
    slots = [view.buffer.slot for t, view in plan.inputs.items() if view and t in parts.batched]
    for index, (tensor, output) in enumerate(zip(tensors, outputs, strict=True)):
        if tensor in parts.batched and type(output) is tuple:
            slot, shape, dtype = output
            outputs[index] = slot, (parts.items, *shape[1:]), dtype
            slots.append(slot)
    for slot in slots:
        item_bytes[slot] = plan.buffers[slot].size // parts.size
    return parts.items, parts.size, tuple(item_bytes)


def _export(plan: Planner, tensor: Tensor) -> _Output:
    """Return an output's value if the plan knows it, or else its slot, shape and dtype.

    A copy is added unless a step writes the output whole, dense and as the caller expects it.
    """
    known = plan.sized(tensor)
    if known.value is not None:
        array = known.array
        return _array(tuple(array.flat), array.shape, tensor.dtype) if is_traced(known) else array
    plan.node = tensor.producer or plan.node
    view = result = plan.view(tensor)
    size = view.size * view.dtype.itemsize
    whole = view.is_dense and same(view.base, 0) and same(size, view.buffer.size)
    if view.dtype == np.int8:
        result = plan.map("flip_sign", view, plan.new(view.shape, view.dtype), 0.03)
    elif view.buffer.external or not whole or view.buffer.overread:
        result = plan.new(view.shape, view.dtype)
        plan.copy(view, result)
    result.buffer.external = True
    return result.buffer.slot, view.shape, tensor.dtype

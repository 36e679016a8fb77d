"""The template: all of a plan that does not depend on the sizes.

Wherever a size would be, it names a slot of its tape. The executor replays the tape for new sizes
and fills the results in, so no shape rule or workload runs again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ....network import Node, Tensor
from ....network.tape import Tape
from ...backend import Segment
from ...views import Buffer


class StepLabel(NamedTuple):
    """A label names a step's node and kernel, and says what it means if the step fails."""

    node: Node
    kernel: str
    fault: str


class PlannedNode(NamedTuple):
    """A planned node has the tensors as that node saw them, and the index of its first step."""

    node: Node
    resolved: dict[Tensor, Tensor]
    position: int


class Template(NamedTuple):
    """A template serves all sizes that its tape's guards accept."""

    segment: Segment
    tape: Tape
    steps: Any  # This is the executor's Steps.
    rows: list[PlannedNode]
    slot_count: int
    # Each input has its buffer's slot here, or 0 if no step reads it.
    input_slots: list[int]
    # Each buffer in the arena, lowest first, has its slot, the tape's slot for its size, and its
    # first and last step. The next two give its offset at the traced sizes, and its tensor.
    arena: list[tuple[int, int, int, int]]
    offsets: list[int]
    holders: dict[Buffer, Tensor | None]
    # Each output that the data sizes has its index, the axis, and the slot that holds its size.
    counted: list[tuple[int, int, int]]
    # If the room for one of them exceeds the limit tensor_bytes, each run must check the result.
    may_exceed_limit: bool
    first_loop: Node | None
    max_iterations: int
    # This slot of the tape holds:
    # - each thread's scratch bytes, and those of the outputs and tables;
    # - whether Ctrl-C must be heard during a run;
    # - a batch's size, a part's size, and the bytes by which each item moves each buffer;
    # - the slot, shape and dtype of each computed output, and the value of each known one.
    summary: int

"""All of a plan that does not depend on the sizes."""

from __future__ import annotations

from typing import Any, NamedTuple

from ....network import Node, Tensor
from ....network.tape import Tape
from ...backend import Segment
from ...views import Buffer


class StepLabel(NamedTuple):
    """Of a step."""

    node: Node
    kernel: str
    fault: str


class PlannedNode(NamedTuple):
    """A node that was planned, the tensors as it saw them, and its first step."""

    node: Node
    resolved: dict[Tensor, Tensor]
    position: int


class Template(NamedTuple):
    """It serves all sizes that the tape's guards accept."""

    segment: Segment
    tape: Tape
    steps: Any  # the executor's Steps
    rows: list[PlannedNode]
    slot_count: int
    # A buffer's slot for each input, or 0 for one that no step reads.
    input_slots: list[int]
    # For each buffer in the arena, lowest first: its slot, the tape's slot for its size, and its
    # first and last step. Then its offset at the traced sizes, and the tensor that it holds.
    arena: list[tuple[int, int, int, int]]
    offsets: list[int]
    holders: dict[Buffer, Tensor | None]
    # For each output that has room to spare: its index, an axis, and the slot with that's size.
    counted: list[tuple[int, int, int]]
    # Whether each run must hold those outputs to the limit tensor_bytes, which their room exceeds.
    may_exceed_limit: bool
    first_loop: Node | None
    max_iterations: int
    # The tape's slot for these:
    # - each thread's scratch bytes, and those of the outputs and tables;
    # - whether Ctrl-C must be heard during a run;
    # - a batch's size, a part's size, and the bytes by which each item moves each buffer;
    # - the slot, shape and type of each computed output, and the value of each known one.
    summary: int

from collections.abc import Sequence
from typing import Any

from ...network import Array, DType, Node, Tensor, Value
from ..views import Buffer
from .arguments import Struct

def instruction_sets() -> list[str]: ...
def dtype_of(struct_type: type[Struct]) -> DType: ...

class Machine:
    isa: str
    threads: int
    lanes: int
    cycles_to_share: float
    bytes_to_chain: float
    bytes_to_split: float
    wide_weights: bool
    is_exact: bool  # no algorithm may move a rounding
    byte_terms: int
    byte_shift: int
    kernels: dict[str, int]
    float_rows: tuple[int, ...]
    byte_rows: tuple[int, ...]
    def __init__(self, threads: int) -> None: ...

class Plan:
    # Of each buffer's slot in the arena.
    offsets: list[int]
    arena_bytes: int
    scratch_bytes: int  # for each thread
    # A slot for each input, or 0 for one that no step reads.
    input_slots: list[int]
    # The slot, shape and type of each computed output, and the value of each known one.
    outputs: list[tuple[int, tuple[int, ...], DType] | Array]
    # For each output that has room to spare: its index, and the slot that says how many rows count.
    row_counts: list[tuple[int, int]]
    # The steps run once for each start, with each slot moved on by that many times its item's
    # bytes. That is how a large batch runs a few items at a time.
    part_starts: list[int]
    item_bytes: list[int]
    # Whether Ctrl-C must be heard during a run.
    is_long: bool
    # For profiles: the nodes that were planned, each step's node and kernel, the sizes that
    # planning found, and the tensor that each block of the arena holds.
    rows: list[Node]
    labels: list[tuple[Node, str]]
    tensors: dict[Tensor, Tensor]
    buffers: dict[Buffer, Tensor | None]
    def add_step(
        self, machine: Machine, node: Node, kernel: str, args: Struct, tiles: int
    ) -> None: ...

class Runner:
    machine: Machine
    def __init__(self, machine: Machine) -> None: ...
    def run(
        self,
        plan: Plan,
        inputs: list[Value],
        seconds: Array | None = None,
        targets: list[Array | None] | None = None,
    ) -> list[Value]: ...

class BoundPlan:
    def __init__(
        self, runner: Runner, plan: Plan, inputs: Sequence[Value], names: Sequence[list[str]]
    ) -> None: ...
    def run(
        self, feeds: object, out: object, variables: dict[str, Value] | None, /
    ) -> dict[str, Any] | None: ...

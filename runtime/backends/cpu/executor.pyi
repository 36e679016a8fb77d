from collections.abc import Sequence
from typing import Any

from ...network import Array, DType, Value
from ...network.tape import Tape
from .arguments.structs import Struct
from .planning.template import StepLabel, Template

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
    has_safe_quads: bool
    is_exact: bool  # no algorithm may move a rounding
    uses_bfloats: bool
    bfloat_terms: int  # the bfloat16 products that one instruction adds to a lane, or 0
    byte_terms: int
    byte_shift: int
    nibble_rows: int
    nibble_vectors: int
    kernels: dict[str, int]
    float_rows: tuple[int, ...]
    byte_rows: tuple[int, ...]
    def __init__(self, threads: int) -> None: ...

class Steps:
    labels: list[StepLabel]
    def add(self, machine: Machine, label: StepLabel, args: Struct, tiles: int) -> None: ...
    # Says where a step that jumps goes on.
    def aim(self, step: int, target: int) -> None: ...

def replay(tape: Tape, inputs: list[Any]) -> list[Any] | None: ...

class Plan:
    template: Template
    values: list[Any]  # of the tape's slots
    arena_bytes: int
    scratch_bytes: int  # for each thread
    other_bytes: int  # of the outputs and tables
    held_bytes: int  # beyond what the template holds
    def __init__(self, template: Template, values: list[Any]) -> None: ...

class Runner:
    machine: Machine
    def __init__(self, machine: Machine) -> None: ...
    def run(
        self,
        plan: Plan,
        inputs: list[Value],
        tallies: Array | None = None,
        targets: list[Array | None] | None = None,
    ) -> list[Value]: ...

class BoundPlan:
    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        inputs: Sequence[Value],
        keyed: Sequence[bool],
        names: Sequence[list[str]],
    ) -> None: ...
    def run(
        self, feeds: object, out: object, variables: dict[str, Value] | None, /
    ) -> dict[str, Any] | None: ...

"""Declares the types of the compiled executor. executor.pyx says what each part does."""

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
    has_spare_adders: bool  # Additions have pipes of their own, as wide as AVX-512.
    is_exact: bool  # If it is set, no algorithm may change where a result is rounded.
    uses_bfloats: bool
    uses_int16: bool
    sensitive_tensors: set[Any]  # The layers that compute these do not use int16.
    bfloat_terms: int  # One instruction adds this many bfloat16 products to a lane, or 0.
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
    def set_jump_target(self, step: int, target: int) -> None: ...

def replay(tape: Tape, inputs: list[Any]) -> list[Any] | None: ...

class Plan:
    template: Template
    values: list[Any]  # These are the values of the tape's slots.
    arena_bytes: int
    scratch_bytes: int  # Each thread gets this many.
    other_bytes: int  # The outputs and the tables take these.
    held_bytes: int  # The plan owns these, beyond what its template does.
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

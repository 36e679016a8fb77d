"""What the engine asks of a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from ..memory.ledger import Ledger
from ..memory.store import WeightStore
from ..network import Layer, Node, Source, Tensor, TensorInfo, Value
from ..network.layer import with_parameters
from ..options import Options

NOT_IMPLEMENTED = "it does not implement this type of layer"


class Timing(NamedTuple):
    """One layer's part in one run. `layer` is the same object in every run."""

    layer: Node
    type: str
    sources: tuple[Source, ...]
    backend: str
    kernel: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    macs: int
    seconds: float


@with_parameters
class Copy(Layer):
    """A tensor crosses the border of a device. This is a row of a profile, not of a network."""

    to_device: bool

    @property
    def kind(self) -> str:
        return "CopyToDevice" if self.to_device else "CopyToHost"

    def of(self, tensor: Tensor) -> Node:
        return Node(self, [tensor], [tensor], (Source(tensor.name or self.kind, self.kind),))


@dataclass(slots=True)
class Call:
    """What one run carries through every segment."""

    variables: dict[str, Value]
    timings: list[Timing] | None = None
    # Filled in only while timings are taken. A backend's segments take turns with its one arena.
    arenas: dict[str, int] = field(default_factory=dict)
    # For each timing, the bytes that each tensor alive in the arena takes, by name.
    live_bytes: list[dict[str, int]] = field(default_factory=list)
    # It measures the tensors that lie in no arena.
    ledger: Ledger | None = None

    def use_arena(self, backend: str, size: int) -> None:
        self.arenas[backend] = max(self.arenas.get(backend, 0), size)


@dataclass(eq=False)
class Segment:
    """Consecutive nodes for one backend. Constants are not among the inputs."""

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    # For a backend that plans: the nodes that it evaluates once for each set of input shapes,
    # and the inputs whose values the plan depends on.
    folded: set[Node] = field(default_factory=set)
    key_inputs: set[Tensor] = field(default_factory=set)
    # For control flow that runs within it: a segment for each subgraph.
    bodies: dict[Node, list[Segment]] = field(default_factory=dict)
    # With such control flow: gives another way to run it, in which the engine takes each turn.
    compile_interpreted: Callable[[], Callable[[Sequence[Value], Call], list[Value]]] | None = None
    # The loaded network's, which keeps whatever form a backend gives its constants.
    store: WeightStore = field(default_factory=WeightStore)


class Executable(Protocol):
    """A segment, ready to run. Any number of threads may call it at once."""

    @property
    def weight_bytes(self) -> int: ...

    def run(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        """Leaves its inputs unchanged."""


class Backend(ABC):
    name: ClassVar[str]
    # Whether it sizes all of a segment's tensors before it runs the first node.
    plans: ClassVar[bool] = False
    # Whether its segments may hold an If or a Loop, whose subgraphs it runs too.
    runs_control: ClassVar[bool] = False
    # What, besides the options, decides how it packs weights. None if they cannot be cached.
    weight_layout: str | None = None

    def __init__(self, options: Options) -> None:
        self.options = options

    def devices(self) -> list[str]:
        """What it can run on here, for `nncli backends`. Raises Error, saying why, if nothing."""
        return ["the processor"]

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why this backend cannot run the node, or None if it can."""

    def fuse(self, segment: Segment) -> None:  # noqa: B027 - few backends need to
        """Replace some of the segment's nodes with fused ones, before it is compiled."""

    @abstractmethod
    def compile(self, segment: Segment) -> Executable: ...

"""The interface between the engine and a backend.

A backend says which nodes it refuses, may fuse those that it is given, and compiles each segment of
them into an executable. The engine does the rest: assignment, control flow and state.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from ..memory.ledger import Ledger
from ..memory.store import WeightStore
from ..network import Graph, Layer, Node, Source, Tensor, TensorInfo, Value
from ..network.layer import with_parameters
from ..options import Options

NOT_IMPLEMENTED = "it does not implement this type of layer"


class Timing(NamedTuple):
    """A timing is one layer's part in one run. `layer` is the same object in every run."""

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
    """A tensor crosses the border of a device. This is a row of a profile, and not a node."""

    to_device: bool

    @property
    def kind(self) -> str:
        return "CopyToDevice" if self.to_device else "CopyToHost"

    def of(self, tensor: Tensor) -> Node:
        return Node(self, [tensor], [tensor], (Source(tensor.name or self.kind, self.kind),))


@dataclass(slots=True)
class Call:
    """A call is the context that one run carries through every segment."""

    variables: dict[str, Value]
    timings: list[Timing] | None = None
    # This has each backend's arena bytes while timings are taken. Its segments share one arena.
    arenas: dict[str, int] = field(default_factory=dict)
    # For each timing, this has the bytes of each tensor that is live in the arena, by name.
    live_bytes: list[dict[str, int]] = field(default_factory=list)
    # It measures the tensors that lie in no arena.
    ledger: Ledger | None = None

    def use_arena(self, backend: str, size: int) -> None:
        self.arenas[backend] = max(self.arenas.get(backend, 0), size)


@dataclass(eq=False)
class Segment:
    """A segment is a run of consecutive nodes for one backend. Constants are not inputs."""

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    # A backend that plans evaluates the folded nodes once for each plan. The values of the key
    # inputs are part of a plan's key, as the shapes of all inputs are.
    folded: set[Node] = field(default_factory=set)
    key_inputs: set[Tensor] = field(default_factory=set)
    # Each inlined If or Loop has a segment for each of its subgraphs.
    bodies: dict[Node, list[Segment]] = field(default_factory=dict)
    # This compiles the segment again with the engine running that control flow. It serves the
    # inputs on which shapes differ by branch or by iteration.
    compile_interpreted: Callable[[], Callable[[Sequence[Value], Call], list[Value]]] | None = None
    # The loaded network's store keeps whatever form a backend gives its constants.
    store: WeightStore = field(default_factory=WeightStore)


class Executable(Protocol):
    """An executable is a compiled segment. Any number of threads may call it at once."""

    @property
    def weight_bytes(self) -> int: ...

    def run(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        """Return the segment's outputs, and leave its inputs unchanged."""


class Backend(ABC):
    name: ClassVar[str]
    # A backend that plans resolves all of a segment's shapes before it runs the first node.
    plans: ClassVar[bool] = False
    # With this, its segments may hold an If or a Loop, whose subgraphs it runs too.
    runs_control: ClassVar[bool] = False
    # This names what, besides the options, decides how it packs weights. None forbids caching them.
    weight_layout: str | None = None

    def __init__(self, options: Options) -> None:
        self.options = options

    def devices(self) -> list[str]:
        """Describe what it can run on here, or raise an Error that says why there is nothing."""
        return ["the processor"]

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Return why this backend cannot run the node, or None if it can."""

    def survey(self, graph: Graph) -> None:  # noqa: B027 - few backends need to
        """Learn what only the whole graph can tell, before any of its segments is fused."""

    def fuse(self, segment: Segment) -> None:  # noqa: B027 - few backends need to
        """Replace some of the segment's nodes with fused ones, before it is compiled."""

    @abstractmethod
    def compile(self, segment: Segment) -> Executable: ...

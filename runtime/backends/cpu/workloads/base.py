"""The base of all workloads, and the table from a layer's class to its workload.

A workload's work is in two parts. `prepare` runs once, at load, and packs the weights. `plan` runs
for each new template, and adds steps whose arguments are plain data, so that no Python runs between
the kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ....host.registration import import_until
from ....memory.store import WeightStore
from ....network import DType, Layer, Node, Tensor, TensorInfo
from ....network.layers.fused import Fused, FusedProduct, plain_nodes
from ....network.shapes import unknown_sizes
from ...sizing import ResolvedTensors, given_inputs
from ...views import View
from ..arguments.storage import float_refusal
from ..executor import Machine
from ..planning.planner import Planner
from .candidates import Candidate, cheapest

L = TypeVar("L", bound=Layer)
W = TypeVar("W", bound="type[Workload[Any]]")

_WORKLOADS: dict[type[Layer], type[Workload[Any]]] = {}
# These modules are tried first, in this order, since most models need no others.
_COMMON = (
    "convolution",
    "chain",
    "movement",
    "pooling",
    "padding",
    "resize",
    "normalization",
    "matrix",
    "small_types",
)


def workload_for(kind: type[Layer]) -> type[Workload[Any]] | None:
    import_until(__package__, _COMMON, lambda: kind in _WORKLOADS)
    return _WORKLOADS.get(kind)


def workload(*kinds: type[Layer]) -> Callable[[W], W]:
    """Register a class as the one that runs these layers."""

    def register(cls: W) -> W:
        _WORKLOADS.update(dict.fromkeys(kinds, cls))
        return cls

    return register


class Workload(Generic[L]):
    """A workload has the store pack a node's weights, and adds the node's steps to each plan."""

    # If there are any, this class only chooses: the cheapest that applies to a node runs it.
    candidates: ClassVar[Sequence[Candidate]] = ()

    def __init__(self, node: Node, machine: Machine, store: WeightStore) -> None:
        self.node, self.machine, self.store = node, machine, store
        self.layer: L = node.layer  # type: ignore[assignment]
        self.tensors = [
            t for inner in plain_nodes([node]) for t in (*inner.operands, *inner.outputs)
        ]
        self._parts: dict[Node, Workload[Any]] = {}
        self.prepare()

    @property
    def x(self) -> Tensor:
        return self.node.operands[0]

    @property
    def y(self) -> Tensor:
        return self.node.output

    @staticmethod
    def create(node: Node, machine: Machine, store: WeightStore) -> Workload[Any]:
        layer = node.layer
        chosen = layer.product if isinstance(layer, FusedProduct) else node
        found = workload_for(type(chosen.layer))
        assert found
        if found.candidates:
            kind: type[Workload[Any]] = cheapest(found.candidates, node, machine).load()
            return kind(node, machine, store)
        return found.variant(chosen)(node, machine, store)

    @classmethod
    def variant(cls, node: Node) -> type[Workload[Any]]:
        """Return the class that runs this form of the layer."""
        return cls

    @staticmethod
    def refusal(node: Node) -> str | None:
        """Return why it cannot run the node. By default, it runs whatever converts to float32."""
        return float_refusal((node.inputs[0], node.output))

    def prepare(self) -> None:
        """Do what does not depend on the inputs' sizes."""

    def plan(self, plan: Planner) -> None:
        raise NotImplementedError

    def suits(self, plan: Planner) -> bool:
        """Return whether a fused layer's kernel takes this plan's shapes."""
        return True

    def fallback(self, plan: Planner) -> Sequence[Workload[Any]]:
        """Return what runs in its place in a plan that it does not suit."""
        assert isinstance(self.layer, Fused)
        return list(map(self.part, self.layer.body.nodes))

    def part(self, node: Node) -> Workload[Any]:
        """Return the workload of a node within this one."""
        if node not in self._parts:
            self._parts[node] = Workload.create(node, self.machine, self.store)
        return self._parts[node]

    def inner(self, layer: Layer, *inputs: Tensor | None) -> Workload[Any]:
        """Return the workload of another layer, for `applied`."""
        outputs = [Tensor(info) for info in layer.infer(*inputs)]
        return Workload.create(Node(layer, list(inputs), outputs), self.machine, self.store)

    def applied(self, plan: Planner, *views: View) -> View:
        """Add the steps for a view of each computed input, and return the output."""
        node = self.node
        given = dict(zip((t for t in node.operands if t.value is None), views, strict=True))
        resolved = ResolvedTensors(
            {t: Tensor(t.info._replace(shape=x.shape)) for t, x in given.items()}
        )
        resolved[self.y] = Tensor(node.layer.infer(*given_inputs(node, resolved))[0])
        with plan.within(resolved, given):
            self.plan(plan)
            return plan.view(self.y)


def computed(dtype: DType, rank: int) -> Tensor:
    """Return an input for an inner layer, whose sizes each plan gives."""
    return Tensor(TensorInfo(dtype, unknown_sizes(rank)))

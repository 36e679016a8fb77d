"""What the workloads have in common, and the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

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

L = TypeVar("L", bound=Layer)
W = TypeVar("W", bound="type[Workload[Any]]")

_WORKLOADS: dict[type[Layer], type[Workload[Any]]] = {}
_COMMON = "convolution", "movement", "pooling", "resize", "normalization", "small_types"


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
    """Has the store pack a node's weights, and adds the node's steps to each plan."""

    # Whether `plan` copes with an empty input when the output is not empty.
    takes_empty = False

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
        return found.variant(chosen)(node, machine, store)

    @classmethod
    def variant(cls, node: Node) -> type[Workload[Any]]:
        """The class that runs this form of the layer."""
        return cls

    @staticmethod
    def refusal(node: Node) -> str | None:
        """Why it cannot run the node. By default, it runs whatever decodes to float32."""
        return float_refusal((node.inputs[0], node.output))

    def prepare(self) -> None:
        """Do what does not depend on the inputs' sizes."""

    def plan(self, plan: Planner) -> None:
        raise NotImplementedError

    def suits(self, plan: Planner) -> bool:
        """For a fused layer: whether its kernel takes this plan's shapes."""
        return True

    def fallback(self, plan: Planner) -> Sequence[Workload[Any]]:
        """What runs in its place, if it does not suit."""
        assert isinstance(self.layer, Fused)
        return list(map(self.part, self.layer.body.nodes))

    def part(self, node: Node) -> Workload[Any]:
        """The workload of a node within this one."""
        if node not in self._parts:
            self._parts[node] = Workload.create(node, self.machine, self.store)
        return self._parts[node]

    def inner(self, layer: Layer, *inputs: Tensor | None) -> Workload[Any]:
        """The workload of another layer, for `applied`."""
        outputs = [Tensor(info) for info in layer.infer(*inputs)]
        return Workload.create(Node(layer, list(inputs), outputs), self.machine, self.store)

    def applied(self, plan: Planner, *views: View) -> View:
        """Add the steps for a view of each computed input, and give the output."""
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
    """An input of an inner layer."""
    return Tensor(TensorInfo(dtype, unknown_sizes(rank)))

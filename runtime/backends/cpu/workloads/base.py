"""What the workloads have in common, and the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ....memory.store import WeightStore
from ....network import Layer, Node
from ....network.layers.fused import Fused, FusedProduct, plain_nodes
from ..executor import Machine
from ..held import float_refusal
from ..planner import Planner

L = TypeVar("L", bound=Layer)
W = TypeVar("W", bound="type[Workload[Any]]")

WORKLOADS: dict[type[Layer], type[Workload[Any]]] = {}


def workload(*kinds: type[Layer]) -> Callable[[W], W]:
    """Register a class as the one that runs these layers."""

    def register(cls: W) -> W:
        WORKLOADS.update(dict.fromkeys(kinds, cls))
        return cls

    return register


class Workload(Generic[L]):
    """Has the store pack a node's weights, and adds the node's steps to each plan."""

    # Whether `plan` copes with an empty input when the output is not empty.
    takes_empty = False

    def __init__(self, node: Node, machine: Machine, store: WeightStore) -> None:
        self.node, self.machine, self.store = node, machine, store
        self.layer: L = node.layer  # type: ignore[assignment]
        self.x, self.y = node.operands[0], node.output
        self.tensors = [
            t for inner in plain_nodes([node]) for t in (*inner.operands, *inner.outputs)
        ]
        self._parts: dict[Node, Workload[Any]] = {}
        self.prepare()

    @staticmethod
    def create(node: Node, machine: Machine, store: WeightStore) -> Workload[Any]:
        layer = node.layer
        kind = layer.body.nodes[0].layer if isinstance(layer, FusedProduct) else layer
        return WORKLOADS[type(kind)](node, machine, store)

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

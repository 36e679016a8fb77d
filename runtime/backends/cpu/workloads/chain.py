"""Runs a depthwise convolution as one step with the convolution before it, after it, or both.

This is the inverted residual block of a MobileNet, whose inner tensors are its largest. Each link
is computed a band of rows at a time, as the next one needs them, so those tensors never leave the
cache. Whether that pays depends on their sizes, so each plan decides where the chain breaks.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from ....memory.store import WeightStore
from ....network import Node
from ....network.layers.fused import DepthwiseChain, body_of
from ....network.tape import exceeds
from ..executor import Machine
from ..planning.planner import Planner
from .base import Workload, workload
from .candidates import name_steps
from .direct import Chainable, Depthwise
from .packed import PackedConvWorkload
from .products import L2_BYTES


@workload(DepthwiseChain)
class ChainWorkload(Workload[DepthwiseChain]):
    def __init__(
        self,
        node: Node,
        machine: Machine,
        store: WeightStore,
        links: Sequence[PackedConvWorkload] = (),
    ) -> None:
        """Make the links, unless this is a part of a longer chain that has them already."""
        super().__init__(node, machine, store)
        self.links = list(links) or [
            PackedConvWorkload(one, machine, store) for one in self.layer.body.nodes
        ]
        self._halves: dict[int, list[Workload[Any]]] = {}

    def suits(self, plan: Planner) -> bool:
        return not self._weak_link(plan)

    def fallback(self, plan: Planner) -> list[Workload[Any]]:
        at = self._weak_link(plan)
        if at not in self._halves:
            self._halves[at] = [self._joined(self.links[:at]), self._joined(self.links[at:])]
        return self._halves[at]

    def _joined(self, links: list[PackedConvWorkload]) -> Workload[Any]:
        if len(links) == 1:
            return links[0]
        node = DepthwiseChain(body_of([link.node for link in links])).as_node()
        return ChainWorkload(node, self.machine, self.store, links)

    def _weak_link(self, plan: Planner) -> int:
        """Return the index of the first link that is better off reading a whole tensor, or 0."""
        return next((at for at in range(1, len(self.links)) if not self._pays(plan, at)), 0)

    def _pays(self, plan: Planner, at: int) -> bool:
        source, reader = self.links[at - 1 : at + 1]
        before, after, shape = source.algorithm, reader.algorithm, plan.shape(reader.x)
        if not (isinstance(before, Chainable) and isinstance(after, Chainable)):
            return False
        # The kernels feed a GEMM from a depthwise layer, and a depthwise layer from a GEMM.
        alternate = isinstance(before, Depthwise) != isinstance(after, Depthwise)
        alike, is_column = source.format.input_bytes == reader.format.input_bytes, shape[2] == 1
        if not alternate or not alike or is_column or not reader.suits(plan):
            return False
        tensor_bytes = prod(shape) * reader.x.dtype.itemsize
        if not isinstance(after, Depthwise):  # each band reads all of the GEMM's weights again
            return exceeds(tensor_bytes, 2 * after.weight_bytes)
        if not exceeds(tensor_bytes, self.machine.bytes_to_chain * self.machine.threads):
            return False
        window_rows = 3 * reader.conv.strides[0] + reader.conv.kernel[0]
        window_bytes = prod(shape[2:]) * reader.x.dtype.itemsize * window_rows
        return not exceeds(window_bytes + before.weight_bytes, 1.4 * L2_BYTES)

    def plan(self, plan: Planner) -> None:
        source, start = None, plan.position
        for link in self.links[:-1]:
            assert isinstance(link.algorithm, Chainable)
            source = link.algorithm.stage(plan, source)
        self.links[-1].plan(plan, source)
        name_steps(plan, start, "chain")

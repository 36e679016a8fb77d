"""Who reads each tensor of a segment."""

from collections import defaultdict
from collections.abc import Collection

from ....network import Node, Tensor, layers
from ....network.layers.fused import plain_nodes
from ...backend import Segment


class Readers:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        # The nodes that a fused layer may still take, with their places in the running order.
        self.free = set(segment.nodes) - segment.folded
        self.places = {node: place for place, node in enumerate(segment.nodes)}
        # Once for each time that it is read. None stands for whatever comes after the segment.
        self.of: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
        for node in segment.nodes:
            for inner in plain_nodes([node]):
                for tensor in inner.operands:
                    self.of[tensor].append(node)
        for tensor in segment.outputs:
            self.of[tensor].append(None)

    def sole(self, tensor: Tensor) -> Node | None:
        found = self.of[tensor]
        return found[0] if len(found) == 1 and found[0] in self.free else None

    def past_reshapes(self, tensor: Tensor) -> list[Node]:
        """The reshapes of floats that a tensor alone passes through."""
        chain: list[Node] = []
        while (node := self.sole(tensor)) and isinstance(node.layer, layers.Reshaping):
            if not node.output.is_float32:
                break
            chain.append(node)
            tensor = node.output
        return chain

    def are_private(self, nodes: Collection[Node], last: Node) -> bool:
        """Whether they are free, and only the last one's result is read by any other node."""
        inner = (node.output for node in nodes if node is not last)
        return self.free.issuperset(nodes) and all(r in nodes for t in inner for r in self.of[t])

    def replace(self, fused: dict[Node, Node]) -> None:
        """Each fused node stands where the last node of its body stood."""
        segment = self._segment
        kept = self.free | segment.folded | fused.keys()
        segment.nodes = [fused.get(node, node) for node in segment.nodes if node in kept]

"""Indexes the readers of a segment's tensors, for the fusion passes.

Fusing a node hides its result. So every matcher must know who else reads a tensor, and which nodes
another match has claimed.
"""

from collections import defaultdict
from collections.abc import Collection

from ....network import Node, Tensor, layers
from ....network.layers.fused import plain_nodes
from ...backend import Segment


class Readers:
    """This is a snapshot of a segment, which serves one sweep over its nodes."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        # These are the nodes that a fused layer may still take.
        self.unfused = set(segment.nodes) - segment.folded
        self.order = {node: index for index, node in enumerate(segment.nodes)}
        # A node is listed once for each read. None stands for whatever follows the segment.
        self.of: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
        for node in segment.nodes:
            for inner in plain_nodes([node]):
                for tensor in inner.operands:
                    self.of[tensor].append(node)
        for tensor in segment.outputs:
            self.of[tensor].append(None)

    def only_reader(self, tensor: Tensor) -> Node | None:
        """Return the tensor's reader, if it is read only once and that node is unfused."""
        found = self.of[tensor]
        return found[0] if len(found) == 1 and found[0] in self.unfused else None

    def reshapes_after(self, tensor: Tensor) -> list[Node]:
        """Return the float32 reshapes that follow the tensor, each the only reader of the last."""
        chain: list[Node] = []
        while (node := self.only_reader(tensor)) and isinstance(node.layer, layers.Reshaping):
            if not node.output.is_float32:
                break
            chain.append(node)
            tensor = node.output
        return chain

    def are_private(self, nodes: Collection[Node], last: Node) -> bool:
        """Return whether the nodes are unfused, and no other node reads any result but the last."""
        inner = (node.output for node in nodes if node is not last)
        return self.unfused.issuperset(nodes) and all(r in nodes for t in inner for r in self.of[t])

    def replace(self, fused: dict[Node, Node]) -> None:
        """Rewrite the segment, with each fused node where the last node of its body stood."""
        segment = self._segment
        kept = self.unfused | segment.folded | fused.keys()
        segment.nodes = [fused.get(node, node) for node in segment.nodes if node in kept]

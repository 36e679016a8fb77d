"""Fuses a segment's nodes into the layers that the cpu kernels compute in one step.

A fused layer keeps its nodes as its body, so the reference backend can check it, and a plan whose
shapes do not suit the fused kernel can run the body instead. Elementwise chains come last, and take
the nodes that no epilogue or pattern has claimed.
"""

from collections.abc import Callable
from itertools import chain

from ....network import Node
from ....network.layers.fused import Fused
from ...backend import Segment
from .attention import match_attention
from .elementwise import fuse_elementwise
from .products import match_chain, match_epilogue
from .readers import Readers
from .rotary import match_rotary


def fuse(segment: Segment, exact: bool) -> None:
    """Fuse the segment and its subgraphs in place.

    With `exact`, attention and rotary embeddings stay apart, since their kernels round at other
    points than their bodies do.
    """
    _sweep(segment, match_epilogue, *(() if exact else (match_attention, match_rotary)))
    _sweep(segment, match_chain)
    fuse_elementwise(segment)
    for body in chain.from_iterable(segment.bodies.values()):
        fuse(body, exact)


def _sweep(segment: Segment, *matchers: Callable[[Node, Readers], Fused | None]) -> None:
    """Offer each unfused node to the matchers, in running order, and apply what they find."""
    readers, fused = Readers(segment), {}
    for node in segment.nodes:
        for match in matchers:
            if node in readers.unfused and (layer := match(node, readers)):
                readers.unfused.difference_update(layer.body.nodes)
                fused[layer.body.nodes[-1]] = layer.as_node()
    readers.replace(fused)

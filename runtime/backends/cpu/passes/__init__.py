"""Replaces nodes with the fused layers that the kernels compute at once."""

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
    """The kernels of attention and rotary embedding round in other places than their bodies do."""
    _sweep(segment, match_epilogue, *(() if exact else (match_attention, match_rotary)))
    _sweep(segment, match_chain)
    fuse_elementwise(segment)
    for body in chain.from_iterable(segment.bodies.values()):
        fuse(body, exact)


def _sweep(segment: Segment, *matchers: Callable[[Node, Readers], Fused | None]) -> None:
    readers, fused = Readers(segment), {}
    for node in segment.nodes:
        for match in matchers:
            if node in readers.free and (layer := match(node, readers)):
                readers.free.difference_update(layer.body.nodes)
                fused[layer.body.nodes[-1]] = layer.as_node()
    readers.replace(fused)

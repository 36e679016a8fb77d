"""The whole network, after each backend's passes."""

from collections.abc import Sequence
from dataclasses import replace

from ..backends import Backend
from ..network import Graph, Node
from ..network.layers.fused import plain_nodes
from .assignment import assign
from .variables import with_state_at_border


def fused(graph: Graph, backends: Sequence[Backend]) -> Graph:
    """As the backends run it. Nodes that none of them takes stay as they are."""
    graph = with_state_at_border(graph)[0]
    successors: dict[Node, Node | None] = {}
    for stage in assign(graph, backends).stages:
        if isinstance(stage, Node):
            inner = {
                k: fused(v, backends) for k, v in vars(stage.layer).items() if isinstance(v, Graph)
            }
            successors[stage] = replace(stage, layer=replace(stage.layer, **inner))
            continue
        backend, segment = stage
        successors |= dict.fromkeys(segment.nodes)
        backend.fuse(segment)
        successors |= {plain_nodes([node])[-1]: node for node in segment.nodes}
    return replace(graph, nodes=list(filter(None, (successors.get(n, n) for n in graph.nodes))))

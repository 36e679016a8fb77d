"""The optimizer: rewrites of the graph that help every backend.

Each module holds the rules of one kind of rewrite. A sweep offers every node to a list of rules,
and `sweeps.py` gives their order.
"""

import numpy as np

from ..network import Evaluator, Graph
from ..options import Options
from .editor import GraphEditor


def optimize(graph: Graph, evaluate: Evaluator, options: Options, is_inner: bool = False) -> Graph:
    """Rewrite the graph and its subgraphs in place. Its inputs stay the same tensors."""
    # A network from the cache needs the pattern matcher, but none of the rules.
    from .sweeps import run_sweeps

    with np.errstate(all="ignore"):
        run_sweeps(GraphEditor(graph, evaluate, options, is_inner))
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            optimize(subgraph, evaluate, options, is_inner=True)
    return graph

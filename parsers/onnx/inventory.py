"""Counts the operators that an ONNX file has, whatever layers they become."""

from collections import Counter

from ..files import ModelFiles
from .file import read_outline


def onnx_operator_counts(files: ModelFiles) -> Counter[str]:
    """Count the nodes of the graph, of its subgraphs and of each function, once each."""
    model, counts = read_outline(files), Counter[str]()
    pending = [*model.graph.node, *(node for one in model.functions for node in one.node)]
    while pending:
        node = pending.pop()
        counts[node.op_type] += 1
        for attribute in node.attribute:
            pending += (inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)
    return counts

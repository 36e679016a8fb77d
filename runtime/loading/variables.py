"""Moves a stateful model's reads of its variables to the start, and its assignments to the end.

The engine runs those layers itself, so in the middle of a graph each would cut a segment in two.
"""

from typing import NamedTuple

from ..network import Graph, Node, Tensor, layers


def is_stateful(graph: Graph) -> bool:
    return any(isinstance(node.layer, layers.Stateful) for node in graph.walk())


class StateBorder(NamedTuple):
    """A run reads these variables first and assigns those last. Each tensor comes with its name."""

    reads: dict[Tensor, str]
    writes: list[tuple[Tensor, str]]


def with_state_at_border(graph: Graph) -> tuple[Graph, StateBorder | None]:
    """Return the reordered graph and its border, or the same graph and None if order matters."""
    border = StateBorder({}, [])
    for node in graph.nodes:
        match layer := node.layer:
            case layers.Once() if not border.reads and not border.writes:
                pass
            case layers.ReadVariable() if _may_come_first(node, layer.variable, border):
                border.reads[node.output] = layer.variable
            case layers.AssignVariable():
                border.writes.append((node.operands[0], layer.variable))
            case layers.Stateful():
                return graph, None
            case layers.Control() if any(map(is_stateful, node.subgraphs)):
                return graph, None
    return Graph(graph.inputs, graph.outputs, sorted(graph.nodes, key=_order)), border


def _may_come_first(read: Node, variable: str, border: StateBorder) -> bool:
    is_assigned = any(name == variable for _, name in border.writes)
    return not is_assigned and all(tensor.value is not None for tensor in read.operands)


def _order(node: Node) -> int:
    return node.layer.order if isinstance(node.layer, layers.Stateful) else 0

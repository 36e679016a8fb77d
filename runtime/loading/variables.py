"""Where a stateful model reads and assigns its variables."""

from typing import NamedTuple

from ..network import Graph, Node, Tensor, layers


def is_stateful(graph: Graph) -> bool:
    return any(isinstance(node.layer, layers.Stateful) for node in graph.walk())


class Border(NamedTuple):
    """The variables that a run reads first and assigns last: the tensors, and their names."""

    reads: dict[Tensor, str]
    writes: list[tuple[Tensor, str]]


def with_state_at_border(graph: Graph) -> tuple[Graph, Border | None]:
    """Move reads to the start and assignments to the end, where they split no segment.

    Where the order matters, the network stays as it is, and there is no border.
    """
    border = Border({}, [])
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
    nodes = sorted(graph.nodes, key=_place)
    return Graph(graph.inputs, graph.outputs, nodes), border


def _may_come_first(read: Node, variable: str, border: Border) -> bool:
    assigned = any(name == variable for _, name in border.writes)
    return not assigned and all(tensor.value is not None for tensor in read.operands)


def _place(node: Node) -> int:
    return node.layer.place if isinstance(node.layer, layers.Stateful) else 0

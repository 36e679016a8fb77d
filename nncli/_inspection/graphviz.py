"""Writes a graph in Graphviz's language. Weights are listed in their layer, and are not nodes."""

from collections.abc import Iterator
from itertools import count

from .._writing.terminal import plain, shortened
from ..runtime.network import Graph, Model, Node, Tensor

_LONGEST_LINE = 48
_PORT = 'shape=ellipse, fillcolor="#fff2cc"'


def dot(model: Model) -> str:
    lines = [
        "digraph model {",
        'node [shape=box, style="rounded,filled", fillcolor="#e3eefb", fontname=Helvetica];',
        "edge [fontname=Helvetica, fontsize=10];",
        *_graph_lines(model.graph, model.input_names, model.output_names, count()),
        "}\n",
    ]
    return "\n".join(lines)


def _graph_lines(
    graph: Graph, input_names: list[str], output_names: list[str], numbers: Iterator[int]
) -> Iterator[str]:
    makers: dict[Tensor, int] = {}

    def edges(tensors: list[Tensor], number: int) -> Iterator[str]:
        for tensor in filter(makers.__contains__, tensors):
            yield f"n{makers[tensor]} -> n{number} [label={_label(f' {tensor.info}')}];"

    for name, tensor in zip(input_names, graph.inputs, strict=True):
        makers[tensor] = next(numbers)
        yield f"n{makers[tensor]} [{_PORT}, label={_label(name)}];"
    for node in graph.nodes:
        number = next(numbers)
        yield f"n{number} [label={_label(*_caption(node))}];"
        yield from edges(node.operands, number)
        makers.update(dict.fromkeys(node.outputs, number))
        for index, inner in enumerate(node.subgraphs):
            anchor = next(numbers)
            yield f"subgraph cluster_{anchor} {{"
            yield f"label={_label(f'{node.name}, subgraph {index}')}; n{anchor} [shape=point];"
            yield from _graph_lines(inner, _names(inner.inputs), _names(inner.outputs), numbers)
            yield "}"
            yield f"n{number} -> n{anchor} [style=dashed];"
    for name, tensor in zip(output_names, graph.outputs, strict=True):
        number = next(numbers)
        yield f"n{number} [{_PORT}, label={_label(name)}];"
        yield from edges([tensor], number)


def _names(tensors: list[Tensor]) -> list[str]:
    return [tensor.name or str(index) for index, tensor in enumerate(tensors)]


def _caption(node: Node) -> list[str]:
    operators = " + ".join(dict.fromkeys(source.operator for source in node.sources))
    title = f"{node.kind} ({operators})" if operators not in ("", node.kind) else node.kind
    weights = [str(one.info) for one in node.operands if one.value is not None and one.rank]
    return [title, node.name, *weights]


def _label(*lines: str) -> str:
    """Quote the lines. Graphviz gives a meaning to quotes, backslashes and HTML's entities."""
    short = (shortened(line, _LONGEST_LINE) for line in lines)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(plain(line).translate(escapes) for line in short) + '"'

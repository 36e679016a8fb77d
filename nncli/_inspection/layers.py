"""The layers of a network at each stage of loading."""

from collections.abc import Iterator
from itertools import count

from .._writing.text import Document
from ..runtime.network import Graph, Tensor
from ..runtime.network.layers.fused import Fused, plain_nodes


def describe(network: Graph) -> list[Document]:
    """A row for each node. A computed tensor has a number, by which its readers name it."""
    return list(_rows(network, (), count()))


def _rows(network: Graph, within: tuple[str, ...], counter: Iterator[int]) -> Iterator[Document]:
    numbers = {tensor: next(counter) for tensor in network.inputs}

    def edge(tensor: Tensor) -> Document:
        return {"id": numbers.get(tensor), "name": tensor.name, "type": str(tensor.info)}

    for node in network.nodes:
        numbers |= {tensor: next(counter) for tensor in node.outputs}
        is_fused = isinstance(node.layer, Fused)
        yield {
            "name": node.name,
            "type": node.layer.kind if is_fused else node.kind,
            "fuses": [inner.kind for inner in plain_nodes([node])] if is_fused else [],
            "within": within,
            "sources": [source._asdict() for source in node.sources],
            "inputs": list(map(edge, node.operands)),
            "outputs": list(map(edge, node.outputs)),
        }
        for subgraph in node.subgraphs:
            yield from _rows(subgraph, (*within, node.name), counter)


def cells(row: Document) -> list[str]:
    """The name, the type, what it reads and what it gives."""
    kind = row["type"] + (f" ({', '.join(row['fuses'])})" if row["fuses"] else "")
    reads = ", ".join(f"%{one['id']}" for one in row["inputs"] if one["id"] is not None)
    gives = ", ".join(f"%{one['id']} {one['type']}" for one in row["outputs"])
    return ["  " * len(row["within"]) + row["name"], kind, reads, gives]

"""Lists the layers of a graph, at any stage of loading."""

from collections.abc import Iterator, Mapping
from itertools import count

from .._writing.text import Document
from ..runtime.backends import Segment
from ..runtime.loading.scheduling import Placement
from ..runtime.network import Graph, Node, Tensor
from ..runtime.network.layers.fused import Fused, plain_nodes


def describe(graph: Graph, placements: Mapping[Node, Placement]) -> list[Document]:
    """Return a row for each node. A computed tensor has a number, by which its readers name it.

    The rows of nodes that have `placements` also say where they run.
    """
    tensor_ids, segment_ids = count(), dict[Segment, int]()

    def rows(graph: Graph, within: tuple[str, ...]) -> Iterator[Document]:
        ids = {tensor: next(tensor_ids) for tensor in graph.inputs}
        for node in graph.nodes:
            ids |= {tensor: next(tensor_ids) for tensor in node.outputs}
            placement = placements.get(node)
            yield _row(node, within, ids) | (_place(placement, segment_ids) if placement else {})
            for subgraph in node.subgraphs:
                yield from rows(subgraph, (*within, node.name))

    return list(rows(graph, ()))


def _row(node: Node, within: tuple[str, ...], ids: Mapping[Tensor, int]) -> Document:
    def edge(tensor: Tensor) -> Document:
        return {"id": ids.get(tensor), "name": tensor.name, "type": str(tensor.info)}

    is_fused = isinstance(node.layer, Fused)
    return {
        "name": node.name,
        "type": node.layer.kind if is_fused else node.kind,
        "fuses": [inner.kind for inner in plain_nodes([node])] if is_fused else [],
        "within": within,
        "sources": [source._asdict() for source in node.sources],
        "inputs": list(map(edge, node.operands)),
        "outputs": list(map(edge, node.outputs)),
    }


def _place(placement: Placement, segment_ids: dict[Segment, int]) -> Document:
    segment = placement.segment
    number = segment_ids.setdefault(segment, len(segment_ids)) if segment else None
    return {"runs_on": placement.runs_on, "segment": number}


def cells(row: Document) -> list[str]:
    """Return the layer's name and type, what it reads and gives, and perhaps where it runs."""
    kind = row["type"] + (f" ({', '.join(row['fuses'])})" if row["fuses"] else "")
    reads = ", ".join(f"%{one['id']}" for one in row["inputs"] if one["id"] is not None)
    gives = ", ".join(f"%{one['id']} {one['type']}" for one in row["outputs"])
    texts = ["  " * len(row["within"]) + row["name"], kind, reads, gives]
    if "runs_on" in row:
        texts += [
            row["runs_on"] or "nothing",
            "" if row["segment"] is None else str(row["segment"]),
        ]
    return texts

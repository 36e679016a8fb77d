"""Provenance tracking passes the source names of removed nodes to the nodes that do their work.

So errors and profiles use the names in the user's file, however the graph was rewritten.
"""

from collections.abc import Iterable
from itertools import chain, islice

from ..network import Node, Source, Tensor, layers

# Without a bound, a long chain that merges into one layer would take quadratic time.
_MOST_SOURCES = 256


def importance(node: Node) -> int:
    return node.layer.importance


def _joined(nodes: Iterable[Node]) -> tuple[Source, ...]:
    distinct = dict.fromkeys(chain.from_iterable(node.sources for node in nodes))
    return tuple(islice(distinct, _MOST_SOURCES))


def transfer_sources(removed: list[Node], added: list[Node], results: Iterable[Tensor]) -> None:
    """Give the removed nodes' sources to the added ones, or else to the results' producer.

    `removed` starts with the rewritten node. Added nodes that have sources keep them.

    A Transpose passes its sources only to a layer that moves data. Most are a parser's wrapping of
    a convolution, whose name does not belong on that convolution's neighbours.
    """
    root = removed[0]
    if not added:
        producer = next((tensor.producer for tensor in results), None)
        if producer and not isinstance(root.layer, layers.Transpose):
            producer.sources = _joined([producer, root])
        return
    unnamed = [node for node in added if not node.sources]
    if not unnamed:
        return
    for node in unnamed:
        node.sources = root.sources
    main = max(unnamed, key=importance)
    if not main.layer.moves_data:
        removed = [node for node in removed if importance(node)] or removed
    if not isinstance(root.layer, type(main.layer)):
        removed = removed[::-1]
    main.sources = _joined(sorted(removed, key=importance, reverse=True))

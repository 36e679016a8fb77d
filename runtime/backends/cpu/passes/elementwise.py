"""Joins elementwise layers, so that their results in between stay in the cache."""

from collections.abc import Callable, Iterator

from ....network import FLOAT32, Node, Tensor, layers
from ....network.layers.fused import ElementwiseChain, body_of
from ....network.shapes import fits
from ...backend import Segment
from ...element_types import is_bytes
from ..arguments.storage import has_type, is_table
from ..arguments.structs import MAX_OPERANDS
from .readers import Readers

_MOST_LAYERS = 16


def fuse_elementwise(segment: Segment) -> None:
    """From each last layer back, as far as nothing else reads a result."""
    for find in (_table, _program):
        readers, fused = Readers(segment), {}
        for node in reversed(segment.nodes):
            if node in readers.free and len(chain := find(node, readers)) > 1:
                readers.free.difference_update(chain)
                body = body_of(sorted(chain, key=readers.places.__getitem__))
                fused[node] = ElementwiseChain(body).as_node()
        readers.replace(fused)


def _table(last: Node, readers: Readers) -> set[Node]:
    """The most layers that amount to a function from bytes to bytes."""
    found: set[Node] = set()
    if _is_tabular(last) and is_bytes(last.output):
        for chain, inputs in _chains(last, readers, _is_tabular, 2 * _MOST_LAYERS):
            found = chain if is_table(inputs, last.output) else found
    return found


def _program(last: Node, readers: Readers) -> set[Node]:
    if not _is_plain(last):
        return set()
    *_, (chain, _) = _chains(last, readers, _is_plain, MAX_OPERANDS)
    return chain


def _is_tabular(node: Node) -> bool:
    kinds = layers.Unary | layers.Binary | layers.Quantize | layers.Dequantize
    return isinstance(node.layer, kinds) and node.output.real_dtype == FLOAT32


def _is_plain(node: Node) -> bool:
    kinds = layers.Unary | layers.Binary | layers.Select | layers.Cast
    tensors = *node.operands, *node.outputs
    return isinstance(node.layer, kinds) and all(
        has_type(t) and not t.quantization for t in tensors
    )


def _chains(
    last: Node, readers: Readers, takes: Callable[[Node], bool], most_operands: int
) -> Iterator[tuple[set[Node], set[Tensor]]]:
    """Ever longer ones, with their inputs."""
    chain, inputs = {last}, set(last.operands)
    for _ in range(_MOST_LAYERS):
        yield chain, inputs
        joining = [
            t.producer for t in inputs if t.producer and _joins(t, last.output, chain, readers)
        ]
        joining = [
            n for n in joining if takes(n) and len(inputs.union(n.operands)) <= most_operands
        ]
        if not joining:
            return
        node = max(joining, key=readers.places.__getitem__)
        chain, inputs = chain | {node}, inputs.union(node.operands) - {node.output}


def _joins(tensor: Tensor, result: Tensor, chain: set[Node], readers: Readers) -> bool:
    """Not a smaller tensor, whose elements would each be computed many times."""
    shape, whole = tensor.info.shape, result.info.shape
    if tensor.producer not in readers.free:
        return False
    if shape is not None and whole is not None:
        grows = any(a == 1 != b for a, b in zip(shape, whole, strict=False))
        if grows or not fits(shape, whole):
            return False
    return all(reader in chain for reader in readers.of[tensor])

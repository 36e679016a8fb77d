"""Fuses chains of elementwise layers, so that their intermediate results stay in the cache.

A chain from one 8-bit tensor to another becomes a lookup table, and so is sought first. A chain on
tensors that are not quantized becomes an elementwise program.
"""

from collections.abc import Callable, Iterator

from ....network import FLOAT32, Node, Tensor, layers
from ....network.layers.fused import ElementwiseChain, body_of
from ....network.shapes import fits
from ...backend import Segment
from ...element_types import is_bytes
from ..arguments.storage import fits_lookup_table, has_kernel_dtype
from ..arguments.structs import MAX_OPERANDS
from .readers import Readers

_MAX_LAYERS = 16


def fuse_elementwise(segment: Segment) -> None:
    """Grow each chain backwards from its last node, while nothing else reads its results."""
    for find in (_table_chain, _program_chain):
        readers, fused = Readers(segment), {}
        for node in reversed(segment.nodes):
            if node in readers.unfused and len(chain := find(node, readers)) > 1:
                readers.unfused.difference_update(chain)
                body = body_of(sorted(chain, key=readers.order.__getitem__))
                fused[node] = ElementwiseChain(body).as_node()
        readers.replace(fused)


def _table_chain(last: Node, readers: Readers) -> set[Node]:
    """Return the longest chain ending here that maps one 8-bit tensor to another."""
    found: set[Node] = set()
    if _fits_table(last) and is_bytes(last.output):
        for chain, inputs in _chains(last, readers, _fits_table, 2 * _MAX_LAYERS):
            found = chain if fits_lookup_table(inputs, last.output) else found
    return found


def _program_chain(last: Node, readers: Readers) -> set[Node]:
    if not _fits_program(last):
        return set()
    *_, (chain, _) = _chains(last, readers, _fits_program, MAX_OPERANDS)
    return chain


def _fits_table(node: Node) -> bool:
    kinds = layers.Unary | layers.Binary | layers.Quantize | layers.Dequantize
    return isinstance(node.layer, kinds) and node.output.real_dtype == FLOAT32


def _fits_program(node: Node) -> bool:
    kinds = layers.Unary | layers.Binary | layers.Select | layers.Cast
    tensors = *node.operands, *node.outputs
    return isinstance(node.layer, kinds) and all(
        has_kernel_dtype(t) and not t.quantization for t in tensors
    )


def _chains(
    last: Node, readers: Readers, takes: Callable[[Node], bool], max_operands: int
) -> Iterator[tuple[set[Node], set[Tensor]]]:
    """Yield ever longer chains that end at this node, each with its inputs."""
    chain, inputs = {last}, set(last.operands)
    for _ in range(_MAX_LAYERS):
        yield chain, inputs
        joining = [
            t.producer for t in inputs if t.producer and _can_absorb(t, last.output, chain, readers)
        ]
        joining = [n for n in joining if takes(n) and len(inputs.union(n.operands)) <= max_operands]
        if not joining:
            return
        node = max(joining, key=readers.order.__getitem__)
        chain, inputs = chain | {node}, inputs.union(node.operands) - {node.output}


def _can_absorb(tensor: Tensor, result: Tensor, chain: set[Node], readers: Readers) -> bool:
    """Return whether the tensor's producer may join the chain.

    It may not if the tensor is broadcast, since each element would be computed many times.
    """
    shape, result_shape = tensor.info.shape, result.info.shape
    if tensor.producer not in readers.unfused:
        return False
    if shape is not None and result_shape is not None:
        is_broadcast = any(a == 1 != b for a, b in zip(shape, result_shape, strict=False))
        if is_broadcast or not fits(shape, result_shape):
            return False
    return all(reader in chain for reader in readers.of[tensor])

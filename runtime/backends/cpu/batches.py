"""Finds out when a large batch can run a few items at a time, which keeps it in the cache."""

from math import prod
from typing import NamedTuple

from ...network import Tensor
from ...network.layers.fused import plain_nodes
from ..backend import Segment
from ..planning import given_inputs

# At most one item in this many is computed twice.
_ITEMS_A_REPEAT = 32


class Parts(NamedTuple):
    """The batch is cut into parts of `size` items."""

    # Each tensor's batch axis. It is the first for a segment's inputs and outputs.
    batched: dict[Tensor, int]
    size: int
    # The last part may overlap the one before it, so that one plan serves them all.
    starts: list[int]

    def narrow(self, actual: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """The tensors as one part has them."""
        narrowed = actual.copy()
        for tensor, axis in self.batched.items():
            whole = actual.get(tensor, tensor).shape
            shape = (*whole[:axis], self.size, *whole[axis + 1 :])
            narrowed[tensor] = Tensor(tensor.info._replace(shape=shape), tensor.name)
        return narrowed


def split_batch(segment: Segment, actual: dict[Tensor, Tensor], budget: float) -> Parts | None:
    """`budget` is the bytes that a part's largest tensor may take."""

    def shape(tensor: Tensor) -> tuple[int, ...]:
        return actual.get(tensor, tensor).shape  # type: ignore[return-value]

    nodes = [node for node in plain_nodes(segment.nodes) if node not in segment.planned]
    read = {tensor for node in nodes for tensor in node.operands} - segment.keyed
    inputs = [tensor for tensor in segment.inputs if tensor in read and shape(tensor)]
    count = shape(inputs[0])[0] if inputs else 0
    if count < 2:
        return None
    batched = {tensor: 0 for tensor in inputs if shape(tensor)[0] == count}
    for node in nodes:
        axes = [batched.get(tensor) if tensor else None for tensor in node.inputs]
        if all(axis is None for axis in axes):
            continue
        axis = node.layer.follow_axis(given_inputs(node, actual), axes, shape(node.output))
        if axis is None or any(shape(made)[axis : axis + 1] != (count,) for made in node.outputs):
            return None
        batched.update(dict.fromkeys(node.outputs, axis))
    if any(batched.get(tensor) for tensor in segment.outputs):
        return None
    largest = max(prod(shape(tensor)) * tensor.dtype.itemsize for tensor in batched)
    size = _part_size(count, max(int(count * budget / max(largest, 1)), 1))
    starts = [min(start, count - size) for start in range(0, count, size)]
    return Parts(batched, size, starts) if size < count else None


def _part_size(count: int, most: int) -> int:
    """The largest size whose last part repeats next to nothing. A size of 1 always qualifies."""
    sizes = range(min(most, count), 0, -1)
    return next(size for size in sizes if -count % size * _ITEMS_A_REPEAT <= count)

"""Finds out when a large batch can run a few items at a time, which keeps it in the cache.

The batch axis is followed through every layer, and any layer that mixes items keeps the batch
whole. All parts have one size, so that one plan serves them: the last overlaps the one before it.
"""

from math import prod
from typing import NamedTuple

from ....network import Tensor
from ....network.layers.fused import plain_nodes
from ....network.tape import recorded
from ...backend import Segment
from ...sizing import ResolvedTensors, given_inputs

# At most one item in this many is computed twice.
_ITEMS_A_REPEAT = 32


class Parts(NamedTuple):
    """A batch of `items` is cut into parts of `size`."""

    # This gives each tensor's batch axis, which is the first for a segment's inputs and outputs.
    batched: dict[Tensor, int]
    items: int
    size: int

    def narrow(self, resolved: ResolvedTensors) -> ResolvedTensors:
        """Return the tensors with the shapes that they have in one part."""
        narrowed = ResolvedTensors(resolved)
        for tensor, axis in self.batched.items():
            whole = resolved.get(tensor, tensor).shape
            shape = (*whole[:axis], self.size, *whole[axis + 1 :])
            narrowed[tensor] = Tensor(tensor.info._replace(shape=shape), tensor.name)
        return narrowed


def split_batch(segment: Segment, resolved: dict[Tensor, Tensor], budget: float) -> Parts | None:
    """Return how to cut the batch, or None if it should or must stay whole.

    `budget` is the bytes that a part's largest tensor may take.
    """

    def shape(tensor: Tensor) -> tuple[int, ...]:
        return resolved.get(tensor, tensor).shape  # type: ignore[return-value]

    nodes = [node for node in plain_nodes(segment.nodes) if node not in segment.folded]
    read = {tensor for node in nodes for tensor in node.operands} - segment.key_inputs
    inputs = [tensor for tensor in segment.inputs if tensor in read and shape(tensor)]
    count = shape(inputs[0])[0] if inputs else 0
    if count < 2 or any(node.layer.sized_by_data or not node.layer.pure for node in nodes):
        return None
    batched = {tensor: 0 for tensor in inputs if shape(tensor)[0] == count}
    for node in nodes:
        axes = [batched.get(tensor) if tensor else None for tensor in node.inputs]
        if all(axis is None for axis in axes):
            continue
        axis = node.layer.follow_axis(given_inputs(node, resolved), axes, shape(node.output))
        if axis is None or any(shape(made)[axis : axis + 1] != (count,) for made in node.outputs):
            return None
        batched.update(dict.fromkeys(node.outputs, axis))
    if any(batched.get(tensor) for tensor in segment.outputs):
        return None
    size = _part_size(count, budget, *(prod(shape(t)) * t.dtype.itemsize for t in batched))
    return Parts(batched, count, size) if size < count else None


@recorded
def _part_size(count: int, budget: float, *tensor_bytes: int) -> int:
    """Return the largest size whose last part repeats next to nothing, which 1 always does."""
    most = max(int(count * budget / max(*tensor_bytes, 1)), 1)
    sizes = range(min(most, count), 0, -1)
    return next(size for size in sizes if -count % size * _ITEMS_A_REPEAT <= count)

"""Expresses the layers that move elements as views and strided copies.

This needs only shapes and strides, so every backend that plans shares it, and adds its own copy
kernel.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..network import INT64, Array, Layer, Node, Tensor, layers, require
from .element_types import is_movable, type_refusal
from .views import Sizes, View

# Each only makes a view, which is copied if a reader needs it dense.
VIEWS = (
    layers.Reshape,
    layers.Flatten,
    layers.Squeeze,
    layers.Unsqueeze,
    layers.Transpose,
    layers.Broadcast,
    layers.Slice,
    layers.Tile,
)


def moved_tensors(node: Node) -> list[Tensor]:
    """Return the inputs whose elements reach the outputs, and the outputs."""
    fill = node.operands[2:] if isinstance(node.layer, layers.Pad) else []
    return [*node.data, *fill, *node.outputs]


def keeps_encoding(node: Node) -> bool:
    """Return whether elements move as they are stored. Otherwise their real values do."""
    quantization = node.output.quantization
    kinds = {(tensor.dtype, tensor.quantization) for tensor in moved_tensors(node)}
    return len(kinds) == 1 and (quantization is None or quantization.per_tensor)


def stored_refusal(node: Node) -> str | None:
    """Return why a node cannot pass on its input's bytes unchanged, or None if it can."""
    same = node.output.dtype == node.operands[0].dtype
    return None if same and is_movable(node.output) else type_refusal(node.output)


def movement_refusal(
    node: Node, real_refusal: Callable[[Iterable[Tensor]], str | None]
) -> str | None:
    """Return why a backend cannot move a node's elements, or None if it can.

    Between encodings real values move, and `real_refusal` is the backend's rule for those.
    """
    return stored_refusal(node) if keeps_encoding(node) else real_refusal(moved_tensors(node))


def viewed(layer: Layer, inputs: Sequence[Any], x: View, shape: Sizes) -> View:
    """Return a view of the output's elements in order, for a layer among VIEWS.

    The view has yet to be given the output's shape.
    """
    match layer:
        case layers.Transpose():
            return x.transposed(layer.permutation)
        case layers.Broadcast():
            return x.broadcast(shape)
        case layers.Slice():
            cuts: Any = layer.bounds(len(shape), *inputs[1:])
            for axis, *cut in cuts:
                x = x.sliced(axis, *layer.span(x.shape[axis], *cut))
        case layers.Tile():
            sizes = (n for a, b in zip(shape, x.shape, strict=True) for n in (a // b, b))
            return x.with_layout(tuple(sizes), tuple(n for step in x.strides for n in (0, step)))
    return x


def parts_of(whole: View, axis: int, shapes: Sequence[Sizes]) -> list[View]:
    """Return the views of the parts of a Split or a Concat within the whole."""
    counts = [shape[axis] for shape in shapes]
    starts = accumulate(counts, initial=0)
    return [whole.sliced(axis, start, count) for count, start in zip(counts, starts, strict=False)]


def padding_copies(x: View, y: View, pads: Sizes) -> Iterator[tuple[View | None, View]]:
    """Yield the source and the target of each copy that pads x into y.

    Each axis's borders come first, with None for the fill value. Then x goes to what is left.
    """
    for axis, (before, size) in enumerate(zip(pads[::2], y.shape, strict=True)):
        start = min(max(before, 0), size)
        end = max(min(before + x.shape[axis], size), start)
        yield None, y.sliced(axis, 0, start)
        yield None, y.sliced(axis, end, size - end)
        x, y = x.sliced(axis, start - before, end - start), y.sliced(axis, start, end - start)
    yield x, y


def padding_sources(layer: layers.Pad, size: int, before: int, after: int) -> Array:
    """Return the index in the input that each index of a padded axis repeats."""
    kept = np.arange(size, dtype=INT64)[max(-before, 0) : min(after, 0) or None]
    require(kept.size, "an empty axis has no edge to repeat")
    return np.asarray(np.pad(kept, (max(before, 0), max(after, 0)), layer.mode.value))

"""Reshape and transpose simplification merges neighbouring ones, and swaps them so that more meet.

It also converts a Reshape's computed target to a constant, after which the shape arithmetic that
exporters leave behind is dead.
"""

from ..network import Layer, Node, Shape, Tensor, Unknown, ints, layers
from ..network.layers.traits import Permutation
from ..network.shapes import product
from .editor import GraphEditor, Replacement, rule
from .views import (
    constant_target,
    inverse,
    is_identity,
    keeps_encoding,
    keeps_order,
    permutation_of,
    reshaped,
    source_of,
    transposed,
)


def _has_foreseeable_shape(node: Node) -> bool:
    """Return whether the output's Symbols come from other shapes, and not from data."""
    return all(t.value is not None or t.sizes is not None for t in node.operands[1:])


def _reshaped_like(editor: GraphEditor, x: Tensor, node: Node, order: Permutation) -> Tensor:
    """Reshape x to the node's output shape, with the axes in this order.

    If no constant target says that shape, the node's own computed target is reordered.
    """
    shape, target = tuple(node.output.shape[axis] for axis in order), node.input(1)
    is_computed = isinstance(node.layer, layers.Reshape) and target and target.sizes is not None
    if (
        not (target and is_computed)
        or x.info.shape == shape
        or constant_target(x.info.shape, shape)
    ):
        return reshaped(editor, x, shape)
    if 0 in target.dims or target.rank != 1 or x.quantization:
        raise Unknown
    if not is_identity(order):
        target = editor.add(layers.Gather(), target, ints(order))
    result = editor.add(layers.Reshape(), x, target)
    result.info = result.info._replace(shape=shape)
    return result


@rule(layers.Transpose)
def merge_transposes(editor: GraphEditor, node: Node, layer: layers.Transpose) -> Replacement:
    x = node.operands[0]
    if permutation_of(x) and keeps_encoding(node.output):
        return transposed(editor, x, layer.permutation)
    return None


@rule(layers.Reshaping)
def merge_reshapes(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    x = node.operands[0]
    if x.producer is None or not isinstance(x.producer.layer, layers.Reshaping):
        return None
    if not (keeps_encoding(x) and keeps_encoding(node.output) and _has_foreseeable_shape(node)):
        return None
    return _reshaped_like(editor, source_of(x), node, tuple(range(node.output.rank)))


@rule(layers.Reshape)
def fix_target(editor: GraphEditor, node: Node, layer: layers.Reshape) -> Replacement:
    """Replace a target that is computed from shapes with a constant."""
    x, target = node.operands
    if target.sizes is None or not keeps_encoding(node.output):
        return None
    return reshaped(editor, x, node.output.shape)


@rule(layers.Reshaping)
def unstack_transpose(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Remove Reshapes that join leading axes only to part them after a Transpose of the others."""
    x, result = node.operands[0], node.output
    permutation = permutation_of(x)
    if not permutation or permutation[0] != 0 or not keeps_encoding(result):
        return None
    stack = source_of(x)
    if not (stack.producer and isinstance(stack.producer.layer, layers.Reshaping)):
        return None
    source = source_of(stack)
    lead = source.rank - (stack.rank - 1)
    if lead < 0 or source.shape[lead:] != stack.shape[1:] or not keeps_encoding(stack):
        return None
    if result.shape != source.shape[:lead] + x.shape[1:]:
        return None
    return transposed(
        editor, source, (*range(lead), *(lead - 1 + axis for axis in permutation[1:]))
    )


@rule(layers.ShapeOf)
def shape_before_transpose(editor: GraphEditor, node: Node, layer: layers.ShapeOf) -> Replacement:
    """Read a shape from before a Transpose, so that the Transpose is not kept for that alone."""
    x = node.operands[0]
    if permutation := permutation_of(x):
        return editor.add(layers.Gather(), editor.add(layer, source_of(x)), ints(permutation))
    return None


@rule(layers.Transpose)
def transpose_to_reshape(editor: GraphEditor, node: Node, layer: layers.Transpose) -> Replacement:
    x = node.operands[0]
    if keeps_order(x.shape, layer.permutation) and keeps_encoding(node.output):
        return reshaped(editor, x, node.output.shape)
    return None


def _matching_runs(a: Shape, b: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair up the shortest runs of axes that hold the same elements in both shapes.

    Sizes of 1 are left out.
    """
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (a, b))
    runs = []
    while left and right:
        lengths = (
            (m, n)
            for m in range(1, len(left) + 1)
            for n in range(1, len(right) + 1)
            if product(a[i] for i in left[:m]) == product(b[i] for i in right[:n])
        )
        m, n = next(lengths, (len(left), len(right)))
        runs.append((left[:m], right[:n]))
        left, right = left[m:], right[n:]
    if left or right or 0 in a:
        raise Unknown
    return runs


def _reshape_first(source: Shape, permutation: Permutation, result: Shape) -> Permutation:
    """Return the Transpose that remains if the Reshape to `result` comes first.

    The original order is a Transpose of `source`, then that Reshape. Raise Unknown if the Reshape
    joins axes that are not neighbours in the source.
    """
    position = {axis: n for n, axis in enumerate(i for i, size in enumerate(source) if size != 1)}
    source_position: dict[int, int] = {}
    for old, new in _matching_runs(tuple(source[axis] for axis in permutation), result):
        positions = [position[permutation[axis]] for axis in old]
        if positions != list(range(positions[0], positions[0] + len(old))):
            raise Unknown
        source_position.update(dict.fromkeys(new, positions[0]))

    def key(axis: int) -> int:
        """Keep a leading 1 in front, and any other with the next axis, like a height of 1."""
        if axis == 0 and axis not in source_position:
            return -1
        nearest = [
            i for i in (*range(axis, len(result)), *range(axis, -1, -1)) if i in source_position
        ]
        return source_position[nearest[0]] if nearest else 0

    return inverse(tuple(sorted(range(len(result)), key=key)))


@rule(layers.Reshaping)
def sink_transpose(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Move a Transpose below the Reshape that reads it."""
    x, result = node.operands[0], node.output
    permutation = permutation_of(x)
    if not (permutation and keeps_encoding(result) and _has_foreseeable_shape(node)):
        return None
    source = source_of(x)
    if keeps_order(source.shape, permutation):
        return reshaped(editor, source, result.shape)
    if not editor.only_reader(x):
        return None
    assert x.producer
    last = _reshape_first(source.shape, permutation, result.shape)
    inner = _reshaped_like(editor, source, node, inverse(last))
    return transposed(editor, inner, last, x.producer.sources)


@rule(layers.Transpose)
def raise_transpose(editor: GraphEditor, node: Node, layer: layers.Transpose) -> Replacement:
    """In Transpose, Reshape, Transpose, move the second up to merge with the first."""
    x, result = node.operands[0], node.output
    found = editor.fusable(x, layers.Reshaping)
    if not (found and keeps_encoding(x) and keeps_encoding(result)):
        return None
    source = source_of(x)
    if not (permutation_of(source) and _has_foreseeable_shape(found[0])):
        return None
    first = inverse(_reshape_first(result.shape, inverse(layer.permutation), source.shape))
    return reshaped(editor, transposed(editor, source, first), result.shape)


RULES = (merge_transposes, merge_reshapes, unstack_transpose, fix_target, shape_before_transpose)

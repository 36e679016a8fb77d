"""This module restates one node for another layout of its tensors, on behalf of `layout`.

The node gets a Transpose on each side. Those cancel against their neighbours' Transposes.
"""

from ..network import Node, Tensor, layers
from ..network.layers.traits import Permutation
from .editor import GraphEditor
from .views import inverse, reshaped, transposed


def is_movable(node: Node) -> bool:
    """Return whether the node can work in another layout."""
    layer = node.layer
    if not isinstance(layer, layers.Transposable) or not layer.can_transpose(node.inputs):
        return False
    return all(
        t.info.shape is not None and (not t.quantization or t.quantization.per_tensor)
        for t in (*node.data, *node.outputs)
    )


def working_rank(node: Node) -> int:
    return node.layer.rank(node.inputs)


def output_permutation(node: Node, permutation: Permutation) -> Permutation:
    """Return what is left of the permutation after a reduction has dropped axes."""
    if node.output.rank == len(permutation):
        return permutation
    dropped = node.mixed_axes
    kept = [old for new, old in enumerate(permutation) if new not in dropped]
    return tuple(map(sorted(kept).index, kept))


def relayout(editor: GraphEditor, node: Node, permutation: Permutation) -> list[Tensor]:
    """Compute the node's results by the restated layer, and transpose them by `permutation`."""
    assert isinstance(node.layer, layers.Transposable)
    data, rank = node.inputs[node.layer.data_inputs], len(permutation)
    for index, x in enumerate(data):
        if x is not None and (x.rank == rank or set(x.shape) - {1}):
            full = reshaped(editor, x, (1,) * (rank - x.rank) + x.shape)
            data[index] = transposed(editor, full, inverse(permutation), node.sources)
    layer, parameters = node.layer.transposed(node.inputs, permutation)
    after = output_permutation(node, permutation)
    results = editor.repeat(node, [*data, *parameters], layer)
    for old, new in zip(node.outputs, results, strict=True):
        if new.value is None:
            new.info = new.info._replace(shape=tuple(old.shape[axis] for axis in inverse(after)))
    return [transposed(editor, result, after, node.sources) for result in results]

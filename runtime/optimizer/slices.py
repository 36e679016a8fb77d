"""Slice hoisting takes the last position before the layers that treat positions alone.

Generation needs the logits of only a prompt's last token, so the final norm and the large matmul
that gives them then work on one row.
"""

from ..network import Node, Tensor, ints, layers
from .editor import GraphEditor, Replacement, rule


@rule(layers.Slice)
def slice_first(editor: GraphEditor, node: Node, layer: layers.Slice) -> Replacement:
    x, result = node.operands[0], node.output
    found = editor.fusable(x, layers.RowWise, layers.Cast)
    if found is None or x.quantization or any(t.value is None for t in node.operands[1:]):
        return None
    producer = found[0]
    bounds = layer.bounds(x.rank, *node.inputs[1:])  # type: ignore[arg-type]
    if len(bounds) != 1 or bounds[0][1:] != (-1, layers.END, 1) or result.quantization:
        return None
    axis = bounds[0][0]
    if axis in producer.mixed_axes or axis == x.rank - 1 or x.shape[axis] == 1:
        return None
    data = producer.inputs[producer.layer.data_inputs]
    parameters = producer.inputs[len(data) :]
    is_weighted = isinstance(producer.layer, layers.Weighted)
    if not is_weighted and any(t and t.rank > 1 for t in parameters):
        return None

    def last(tensor: Tensor | None) -> Tensor | None:
        """Slice out the last position. An operand that broadcasts has only that one."""
        if tensor is None or (aligned := axis - x.rank + tensor.rank) < 0:
            return tensor
        return editor.add(layers.Slice(), tensor, ints([-1]), ints([layers.END]), ints([aligned]))

    return editor.repeat(producer, [*map(last, data), *parameters])


RULES = (slice_first,)

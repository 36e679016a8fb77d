"""This pass keeps a denormal epsilon, as in log(x + 1e-40), by computing that much in float64.

Backends may flush float32's denormals to zero for speed. An epsilon would then guard nothing, and
the logarithm, root or quotient after it would be infinite or NaN.
"""

import numpy as np

from ..network import Layer, Node, Tensor, layers
from ..network.layers import Function, Op
from .editor import GraphEditor, Replacement, rule
from .operands import scalar

_LEAST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def _epsilon_guard(tensor: Tensor | None) -> Node | None:
    """Return the node that makes a tensor by adding a denormal, or by bounding it with one."""
    node = tensor.producer if tensor and tensor.is_float32 else None
    if node is None:
        return None
    match node.layer:
        case layers.Unary(function=Function.CLAMP, alpha=least):
            numbers: list[float | None] = [least]
        case layers.Binary(op=Op.ADD | Op.MAX):
            numbers = list(map(scalar, node.operands))
        case _:
            return None
    return node if any(number and abs(number) < _LEAST_NORMAL for number in numbers) else None


@rule(layers.Unary, layers.Binary)
def keep_epsilon(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    guards = {
        at: guard for at in layer.singular_inputs if (guard := _epsilon_guard(node.input(at)))
    }
    if not guards or not node.output.is_float32:
        return None

    def widened(tensor: Tensor) -> Tensor:
        return editor.cast(tensor, np.dtype(np.float64))

    inputs = [
        editor.add(guard.layer, *map(widened, guard.operands))
        if (guard := guards.get(at))
        else widened(tensor)
        for at, tensor in enumerate(node.operands)
    ]
    return editor.cast(editor.add(layer, *inputs), node.output.dtype)

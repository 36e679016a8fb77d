"""Common subexpression elimination merges nodes that are certain to give the same results.

It works by value numbering: a node's key is its layer and its inputs. Shape arithmetic is keyed by
its symbolic result instead, so two ways to compute the same sizes merge too.
"""

from collections.abc import Hashable

from ..network import Layer, Node, Tensor
from .editor import GraphEditor, Replacement, Rule, rule

# Larger constants count as equal only if they are one tensor.
_LARGEST_COMPARED = 64


def _identity(tensor: Tensor | None) -> Hashable:
    if tensor is None or tensor.value is None or tensor.value.size > _LARGEST_COMPARED:
        return tensor
    return tensor.info, tensor.array.tobytes()


def _computation(node: Node) -> Hashable:
    if len(node.outputs) == 1 and node.output.sizes is not None:
        return node.output.info, *node.output.sizes.flat
    encodings = [output.info.encoding for output in node.outputs]
    return node.layer, *map(_identity, node.inputs), *encodings


def merger() -> Rule:
    """Return a rule that serves one sweep only, since it remembers the nodes that it has seen."""
    seen: dict[Hashable, Node] = {}

    @rule(Layer)
    def merge(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        if not layer.pure:
            return None
        key = _computation(node)
        first = seen.setdefault(key, node)
        if first is not node and editor.is_live(first):
            return list(first.outputs)
        seen[key] = node
        return None

    return merge

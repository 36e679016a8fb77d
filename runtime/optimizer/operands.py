"""These are the questions about a node's operands that several passes ask."""

from ..network import Array, Dim, Node, Tensor, Unknown
from ..network.types import kind_of


def scalar(tensor: Tensor | None) -> float | None:
    """Return the real number that a constant is filled with, or None for any other tensor."""
    if tensor is None or tensor.value is None or kind_of(tensor.dtype) not in "fiu":
        return None
    values = tensor.real_value()
    if not values.size or (values.size > 1 and (values != values.flat[0]).any()):
        return None
    number: float = values.flat[0].item()
    return number


def constant_operand(node: Node) -> tuple[Tensor, Tensor] | None:
    """Return a Binary node's computed input and its constant one, if it has one of each."""
    a, b = node.operands
    if (a.value is None) == (b.value is None):
        return None
    return (a, b) if a.value is None else (b, a)


def keeps_shape(x: Tensor, other: Tensor) -> bool:
    """Return whether broadcasting against `other` is certain to leave x's shape as it is."""
    if other.info.shape == ():
        return True
    pairs = zip(reversed(other.shape), reversed(x.shape), strict=False)
    return other.rank <= x.rank and all(size in (1, x_size) for size, x_size in pairs)


def per_channel(values: Array) -> Array | None:
    """Return the values as a vector, if they vary along the last axis at most."""
    return values.reshape(-1) if values.size == (1, *values.shape)[-1] else None


def known_size(size: Dim) -> int:
    """Return a static size. For a symbolic one raise Unknown, which makes the rule pass."""
    if not isinstance(size, int):
        raise Unknown
    return size

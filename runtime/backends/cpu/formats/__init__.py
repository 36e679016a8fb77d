"""The forms in which the kernels take a product's weights."""

from ....network import Node
from .base import Format
from .bytes import Bytes, DynamicBytes, WholeBytes
from .floats import Bfloats, CodedFloats, Floats, ShortFloats
from .nibbles import Nibbles

__all__ = ["Bfloats", "Bytes", "Floats", "Format", "format_of"]

_BEST_FIRST = (Bytes, WholeBytes, Nibbles, DynamicBytes, CodedFloats, ShortFloats, Floats)


def format_of(node: Node, uses_bfloats: bool = False) -> type[Format]:
    best = next(candidate for candidate in _BEST_FIRST if candidate.takes(node))
    if uses_bfloats and best in (ShortFloats, Floats) and Bfloats.takes(node):
        return Bfloats
    return best

"""The forms in which the kernels take a product's weights."""

from ....network import Node
from .base import Format
from .bytes import Bytes, DynamicBytes, WholeBytes
from .floats import CodedFloats, Floats, ShortFloats
from .nibbles import Nibbles

__all__ = ["Bytes", "Floats", "Format", "format_of"]

_BEST_FIRST = (Bytes, WholeBytes, Nibbles, DynamicBytes, CodedFloats, ShortFloats, Floats)


def format_of(node: Node) -> type[Format]:
    return next(candidate for candidate in _BEST_FIRST if candidate.takes(node))

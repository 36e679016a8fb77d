"""Bounds how far a small file can grow as it is read.

Functions and subgraphs are inlined, so a few nested calls can stand for exponentially many nodes,
and a sparse constant can stand for a huge dense one. Both are checked against the limits before
anything is made.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from math import prod
from typing import TypeVar

from ..runtime.network import DType, ModelError, check_limit
from ..runtime.network.allocation import check_array
from ..runtime.network.limits import spend

Body = TypeVar("Body", bound=Hashable)

_NESTED = "the depth of the model's functions and subgraphs"
_INLINED = "the model, with its functions and subgraphs written out,"


def check_calls(root: Body, contents: Callable[[Body], tuple[int, Iterable[Body]]]) -> None:
    """Refuse cycles, depth and exponential growth, in time that is linear in the file.

    `contents` gives a body's own number of nodes, and a body for each call that it makes.
    """
    measured: dict[Body, tuple[int, int] | None] = {}

    def measure(body: Body, depth: int) -> tuple[int, int]:
        """Return the body's number of nodes once it is inlined, and the depth of its calls."""
        check_limit("nesting", depth, _NESTED)
        if body not in measured:
            measured[body] = None
            count, calls = contents(body)
            inner = [measure(called, depth + 1) for called in calls]
            count += sum(nodes for nodes, _ in inner)
            measured[body] = count, max((below + 1 for _, below in inner), default=0)
        if (found := measured[body]) is None:
            raise ModelError(f"{body} calls itself without end")
        return found

    nodes, depth = measure(root, 0)
    check_limit("nesting", depth, _NESTED)
    check_limit("layers", nodes, _INLINED)


class Growth:
    """Growth counts the nodes and the nesting of one parse so far.

    It catches what `check_calls` cannot foresee, such as a branch that is converted again.
    """

    def __init__(self) -> None:
        self._nodes = self._depth = 0

    @contextmanager
    def body(self, nodes: int) -> Iterator[None]:
        """Count a graph or a function of this many nodes, for the time that it is converted."""
        self._nodes += nodes
        check_limit("layers", self._nodes, _INLINED)
        check_limit("nesting", self._depth, _NESTED)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def check_constant(name: str, shape: tuple[int, ...], dtype: DType) -> None:
    """Check the limits before making a constant whose elements the file does not all hold."""
    check_array(shape, dtype, f"the tensor '{name}'")
    spend("folded_bytes", prod(shape) * dtype.itemsize, f"expanding constants, up to '{name}',")

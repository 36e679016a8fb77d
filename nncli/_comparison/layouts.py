"""Lists the ways in which one tensor may be laid out as another.

Formats and converters transpose and reshape inner tensors, and no file records how. So the
candidates are tried against the values.
"""

from collections.abc import Iterator
from itertools import permutations
from math import prod
from typing import NamedTuple

from ..runtime.network import Array

_MOST_PERMUTED_AXES = 4


class AxisLayout(NamedTuple):
    """A layout is an order of the axes, followed by a reshape."""

    order: tuple[int, ...]
    shape: tuple[int, ...]

    def apply(self, array: Array) -> Array:
        return array.transpose(self.order).reshape(self.shape)

    def undo(self, array: Array, original: tuple[int, ...]) -> Array:
        inverse = sorted(range(len(original)), key=self.order.__getitem__)
        return array.reshape([original[axis] for axis in self.order]).transpose(inverse)


def channel_orders(rank: int) -> list[tuple[int, ...]]:
    """Return the axes as they are, with channels moved last, and with channels moved first."""
    axes = tuple(range(rank))
    if rank < 3:
        return [axes]
    return list(dict.fromkeys([axes, (0, *axes[2:], 1), (0, axes[-1], *axes[1:-1])]))


def layouts(given: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[AxisLayout]:
    """Yield the layouts from one shape to another, plainest first, if their sizes are equal."""
    if prod(given) != prod(wanted):
        return
    units = tuple(axis for axis, size in enumerate(given) if size == 1)
    long = [axis for axis, size in enumerate(given) if size != 1]
    sizes = [size for size in wanted if size != 1]
    orders = [tuple(a for a in order if a in long) for order in channel_orders(len(given))]
    permuted = permutations(long) if len(long) <= _MOST_PERMUTED_AXES else orders
    exact = [order for order in permuted if [given[axis] for axis in order] == sizes]
    for order in dict.fromkeys(exact or orders):
        yield AxisLayout((*units, *order), wanted)

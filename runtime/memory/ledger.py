"""The ledger measures the tensors that a profiled run keeps outside any arena.

No plan says how long such an array lives, so each one is followed by a weak reference.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from weakref import ref

import numpy as np

from ..network import Array, Tensor, Value
from .owners import owner_of


@dataclass(slots=True)
class _Allocation:
    name: str
    size: int
    first: int
    # This is the first row in which the array is dead, or None while it is alive.
    end: int | None = None
    watch: ref[Array] = field(init=False)


class Ledger:
    """A ledger records each array's lifetime as a range of the profile's rows.

    `rows` is a list that grows by one for each layer that has run.
    """

    def __init__(self, rows: Sized) -> None:
        self._rows, self._allocations = rows, list[_Allocation]()
        self._alive: set[int] = set()

    def note(
        self, first: int, tensors: Sequence[Tensor], made: list[Value], read: Iterable[Value]
    ) -> None:
        """Count what a layer or a segment has made, from the row `first` on. A view is free."""
        borrowed = {id(owner) for value in read for owner in _owners(value)}
        for tensor, value in zip(tensors, made, strict=True):
            for owner in _owners(value):
                if id(owner) not in borrowed and id(owner) not in self._alive:
                    self._follow(owner, _Allocation(_name_of(tensor), owner.nbytes, first))

    def _follow(self, owner: Array, allocation: _Allocation) -> None:
        identity = id(owner)

        def freed(_: object) -> None:
            allocation.end = len(self._rows)
            self._alive.remove(identity)

        allocation.watch = ref(owner, freed)
        self._alive.add(identity)
        self._allocations.append(allocation)

    def by_row(self) -> Iterator[Counter[str]]:
        """Yield the bytes that are alive in each row, by name. One counter is reused for all rows.

        Call it while the outputs are alive: what outlives a run is not an intermediate tensor.
        """
        changes = defaultdict[int, list[tuple[str, int]]](list)
        for one in self._allocations:
            if one.end is not None:
                changes[one.first].append((one.name, one.size))
                changes[one.end].append((one.name, -one.size))
        alive = Counter[str]()
        for row in range(len(self._rows)):
            for name, size in changes.get(row, ()):
                alive[name] += size
                if not alive[name]:
                    del alive[name]
            yield alive


def _owners(value: Value) -> list[Array]:
    items = value if isinstance(value, list) else [value]
    return [owner_of(item) for item in items if isinstance(item, np.ndarray)]


def _name_of(tensor: Tensor) -> str:
    return tensor.name or (tensor.producer.name if tensor.producer else "")

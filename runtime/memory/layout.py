"""Lays out blocks of memory so that those alive at the same time do not overlap."""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol

ALIGNMENT = 64
_GOOD_ENOUGH = 1.03
# Fitting a block takes time for each other block that is alive with it.
_MOST_ALIVE_TO_FIT = 128


class Lifetime(Protocol):
    """`size` bytes, in use from step `first` to step `last`."""

    size: int
    first: int
    last: int


def lay_out(blocks: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size.

    Placing the largest first nearly always wastes nothing. Where it does, other orders are tried.
    """
    if len(blocks) > _MOST_ALIVE_TO_FIT < max(_alive(blocks, lambda block: 1)):
        return _as_they_come(blocks)
    alive = _alive(blocks, _padded)
    orders: list[Callable[[Lifetime], tuple[int, ...]]] = [
        lambda block: (-block.size,),
        lambda block: (-max(alive[block.first : block.last + 1]), -block.size),
        lambda block: (block.first, -block.size),
        lambda block: (-block.last, -block.size),
    ]
    layouts = []
    for order in orders:
        layouts.append(
            _first_fit(blocks, sorted(range(len(blocks)), key=lambda i: order(blocks[i])))
        )
        if layouts[-1][1] <= max(alive) * _GOOD_ENOUGH:
            break
    return min(layouts, key=lambda layout: layout[1])


def _padded(block: Lifetime) -> int:
    return -(-block.size // ALIGNMENT) * ALIGNMENT


def _alive(blocks: Sequence[Lifetime], amount: Callable[[Lifetime], int]) -> list[int]:
    """The sum over those alive at each step."""
    changes = [0] * (max((block.last for block in blocks), default=0) + 2)
    for block in blocks:
        changes[block.first] += amount(block)
        changes[block.last + 1] -= amount(block)
    return list(accumulate(changes))


def _first_fit(blocks: Sequence[Lifetime], order: list[int]) -> tuple[list[int], int]:
    offsets = [0] * len(blocks)
    # The placed blocks that are alive in each span of steps, so that a long network stays linear.
    spans: dict[int, list[tuple[int, int, int, int]]] = {}
    total = 0
    for index in order:
        block = blocks[index]
        first, last, size = block.first, block.last, _padded(block)
        own = [spans.setdefault(span, []) for span in range(first >> 5, (last >> 5) + 1)]
        offset = 0
        for start, end, born, dies in own[0] if len(own) == 1 else sorted(set().union(*own)):
            if born <= last and first <= dies:
                if offset + size <= start:
                    break
                offset = max(offset, end)
        for span in own:
            insort(span, (offset, offset + size, first, last))
        offsets[index] = offset
        total = max(total, offset + size)
    return offsets, total


class _Heap:
    """Gives out the smallest gap that fits, and joins the gaps that come back."""

    def __init__(self) -> None:
        self.top = 0  # all is free from here on
        self._gaps: list[tuple[int, int]] = []  # sizes and starts, sorted
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end

    def take(self, size: int) -> int:
        at = bisect_left(self._gaps, (size, 0))
        if at == len(self._gaps):
            self.top += size
            return self.top - size
        start = self._gaps[at][1]
        self.give(start + size, self._close(start))
        return start

    def give(self, start: int, end: int) -> None:
        if start == end:
            return
        if end in self._ends:
            end = self._close(end)
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        if end == self.top:
            self.top = start
            return
        self._ends[start], self._starts[end] = end, start
        insort(self._gaps, (end - start, start))

    def _close(self, start: int) -> int:
        """Remove a gap, and return its end."""
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end


def _as_they_come(blocks: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Less tight, but its time does not grow with the number of blocks that are alive at once."""
    offsets, heap, total = [0] * len(blocks), _Heap(), 0
    births = [(block.first, False, index) for index, block in enumerate(blocks)]
    deaths = [(block.last, True, index) for index, block in enumerate(blocks)]
    for _, dies, index in sorted(births + deaths):
        size = _padded(blocks[index])
        if dies:
            heap.give(offsets[index], offsets[index] + size)
        else:
            offsets[index] = heap.take(size)
            total = max(total, heap.top)
    return offsets, total

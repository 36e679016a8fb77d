"""Static memory planning gives each buffer an offset in one arena.

Buffers whose lifetimes overlap get disjoint ranges, and all others may share memory. Finding the
smallest arena is NP-hard, so this is the greedy-by-size heuristic with first fit. A graph with very
many buffers alive at once gets a best-fit allocator instead, which is faster and less tight.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol

ALIGNMENT = 64
_ACCEPTED_OVERHEAD = 1.03
# First fit takes time for each other buffer that is alive with the one that it places.
_MOST_ALIVE_TO_FIT = 128


class Lifetime(Protocol):
    """A buffer needs `size` bytes from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def lay_out(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Return each buffer's offset, and the arena's size.

    Placing the largest first nearly always wastes nothing. Where the arena exceeds the peak of live
    bytes by more than a little, other orders are tried.
    """
    if len(buffers) > _MOST_ALIVE_TO_FIT and max(_alive(buffers, lambda _: 1)) > _MOST_ALIVE_TO_FIT:
        return _best_fit_in_step_order(buffers)
    alive = _alive(buffers, _padded)
    orders: list[Callable[[Lifetime], tuple[int, ...]]] = [
        lambda buffer: (-buffer.size,),
        lambda buffer: (-max(alive[buffer.first : buffer.last + 1]), -buffer.size),
        lambda buffer: (buffer.first, -buffer.size),
        lambda buffer: (-buffer.last, -buffer.size),
    ]
    layouts = []
    for order in orders:
        indices = sorted(range(len(buffers)), key=lambda i: order(buffers[i]))
        layouts.append(_first_fit(buffers, indices))
        if layouts[-1][1] <= max(alive) * _ACCEPTED_OVERHEAD:
            break
    return min(layouts, key=lambda layout: layout[1])


def _padded(buffer: Lifetime) -> int:
    return -(-buffer.size // ALIGNMENT) * ALIGNMENT


def _alive(buffers: Sequence[Lifetime], amount: Callable[[Lifetime], int]) -> list[int]:
    """Return, for each step, the total amount of the buffers that are alive in it."""
    changes = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for buffer in buffers:
        changes[buffer.first] += amount(buffer)
        changes[buffer.last + 1] -= amount(buffer)
    return list(accumulate(changes))


def _first_fit(buffers: Sequence[Lifetime], order: list[int]) -> tuple[list[int], int]:
    """Place each buffer, in this order, at the lowest offset that is free for its lifetime."""
    offsets = [0] * len(buffers)
    # Placed buffers are indexed by spans of 32 steps, so that a long graph takes linear time.
    spans: dict[int, list[tuple[int, int, int, int]]] = {}
    total = 0
    for index in order:
        buffer = buffers[index]
        first, last, size = buffer.first, buffer.last, _padded(buffer)
        touched = [spans.setdefault(span, []) for span in range(first >> 5, (last >> 5) + 1)]
        offset = 0
        placed = touched[0] if len(touched) == 1 else sorted(set().union(*touched))
        for start, end, other_first, other_last in placed:
            if other_first <= last and first <= other_last:
                if offset + size <= start:
                    break
                offset = max(offset, end)
        for span in touched:
            insort(span, (offset, offset + size, first, last))
        offsets[index] = offset
        total = max(total, offset + size)
    return offsets, total


class _Heap:
    """A heap allocates the smallest gap that fits, and coalesces the gaps that are freed."""

    def __init__(self) -> None:
        self.top = 0  # Everything from here on is free.
        self._gaps: list[tuple[int, int]] = []  # These are (size, start) pairs, sorted.
        self._ends: dict[int, int] = {}  # This maps a gap's start to its end.
        self._starts: dict[int, int] = {}  # This maps a gap's end to its start.

    def allocate(self, size: int) -> int:
        at = bisect_left(self._gaps, (size, 0))
        if at == len(self._gaps):
            self.top += size
            return self.top - size
        start = self._gaps[at][1]
        self.free(start + size, self._remove_gap(start))
        return start

    def free(self, start: int, end: int) -> None:
        if start == end:
            return
        if end in self._ends:
            end = self._remove_gap(end)
        if start in self._starts:
            start = self._starts[start]
            self._remove_gap(start)
        if end == self.top:
            self.top = start
            return
        self._ends[start], self._starts[end] = end, start
        insort(self._gaps, (end - start, start))

    def _remove_gap(self, start: int) -> int:
        """Remove a gap, and return its end."""
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end


def _best_fit_in_step_order(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Allocate and free the buffers as a run would, and return their offsets and the peak.

    This is less tight than first fit, but does not compare each buffer with all the live ones.
    """
    offsets, heap, total = [0] * len(buffers), _Heap(), 0
    births = [(buffer.first, False, index) for index, buffer in enumerate(buffers)]
    deaths = [(buffer.last, True, index) for index, buffer in enumerate(buffers)]
    for _, dies, index in sorted(births + deaths):
        size = _padded(buffers[index])
        if dies:
            heap.free(offsets[index], offsets[index] + size)
        else:
            offsets[index] = heap.allocate(size)
            total = max(total, heap.top)
    return offsets, total

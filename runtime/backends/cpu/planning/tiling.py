"""Decides into how many tiles a step's work is cut, from an estimate of its cycles.

A tile must hold enough work to pay for handing it to a thread, and little enough that Ctrl-C is
heard soon.
"""

from typing import NamedTuple

# Tiles beyond one for each thread even out delays, if each holds this much work.
_CYCLES_FOR_SPARE_TILE = 100_000
_MOST_TILES_A_THREAD = 4
# Ctrl-C is heard between tiles.
_MOST_CYCLES_A_TILE = 4e7
_MOST_SLICES = 1 << 14


class Tiling(NamedTuple):
    threads: int
    least_cycles: float  # Less work than this stays on the calling thread.

    def slices(self, cycles: float, units: int) -> int:
        return max(int(min(cycles / _MOST_CYCLES_A_TILE, units, _MOST_SLICES)), 1)

    def tiles(self, cycles: float, units: int) -> int:
        threads, slices = self.threads, self.slices(cycles, units)
        if slices > (_MOST_TILES_A_THREAD * threads if threads > 1 else 1):
            return slices // threads * threads
        if threads == 1 or cycles < self.least_cycles:
            return 1
        each = min(cycles / (threads * _CYCLES_FOR_SPARE_TILE), _MOST_TILES_A_THREAD)
        rounds = max(min(int(each), units // (4 * threads)), 1)
        return max(int(min(threads * rounds, units, 2 * cycles / self.least_cycles)), 1)

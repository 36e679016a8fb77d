"""What the algorithms that multiply by packed weights have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from ....network.tape import minimum
from ...views import View
from ..arguments.structs import Geometry
from ..formats import Format
from ..planning.planner import Planner

# What may be counted on to stay in the first and the second level of the cache.
NEAR_BYTES, FAR_BYTES = 24 * 1024, 448 * 1024


def divide_up(a: int, b: int) -> int:
    return (a + (b - 1)) // b


class Algorithm(ABC):
    """A way to convolve, with the weights packed for it."""

    format: Format
    columns: int
    weight_bytes: int

    @abstractmethod
    def cycles(self, geometry: Geometry) -> float: ...

    @abstractmethod
    def add(self, plan: Planner, application: Application, y: View, residual: View | None) -> None:
        """Add the step. The input's channels must be contiguous."""


class Application(NamedTuple):
    """An algorithm applied to an image, or to the bands that another computes on demand."""

    algorithm: Algorithm
    geometry: Geometry
    source: View | Application

    def cycles(self) -> float:
        before = self.source.cycles() if isinstance(self.source, Application) else 0
        return self.algorithm.cycles(self.geometry) + before

    def tiles(self, plan: Planner, units: int) -> int:
        """Where a source is shared out, each tile computes the rows at its edges again."""
        link = self
        while isinstance(link.source, Application):
            if link.geometry.kernel_height > 1:
                units = minimum(units, 2 * plan.machine.threads)
            link = link.source
        return plan.tiles(self.cycles(), units)

"""This is the geometry of a sliding window, which convolutions and pools share.

SAME padding depends on the input's size, so it stays a rule until that size is known.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from ..errors import LayerError, require
from ..shapes import Dim, Shape, Symbol, show
from ..tape import maximum

Pads: TypeAlias = tuple[tuple[int, int], ...]


class Same(Enum):
    """SAME padding makes the output's size the input's divided by the stride, rounded up.

    The member names the end that gets the extra element of an odd total.
    """

    UPPER = "upper"
    LOWER = "lower"

    def split(self, total: int) -> tuple[int, int]:
        before = total // 2 if self is Same.UPPER else total - total // 2
        return before, total - before


@dataclass(frozen=True)
class Window:
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Pads | Same
    # This keeps a last window that hangs over the end, unless it starts in the padding.
    ceil: bool = False

    @classmethod
    def plain(cls, rank: int) -> Window:
        """Return a window with unit strides and dilations, and no padding."""
        return cls((1,) * rank, (1,) * rank, ((0, 0),) * rank)

    def check(self, kernel: Shape) -> None:
        rank = len(kernel)
        require(rank, "it needs a spatial axis")
        require(
            len(self.strides) == len(self.dilations) == rank
            and (isinstance(self.padding, Same) or len(self.padding) == rank),
            f"the strides, dilations and pads must each cover {rank} spatial axes",
        )
        require(min(self.strides + self.dilations) > 0, "strides and dilations must be positive")
        require(all(not isinstance(k, int) or k > 0 for k in kernel), "the window is empty")
        pads = () if isinstance(self.padding, Same) else sum(self.padding, ())
        spans = (self.span(axis, k) for axis, k in enumerate(kernel) if isinstance(k, int))
        require(
            max(map(abs, (*self.strides, *self.dilations, *pads, *spans))) < 2**31,
            "a stride, dilation, pad or window does not fit in 31 bits",
        )

    def span(self, axis: int, kernel: int) -> int:
        """Return how many input positions a dilated kernel covers along an axis."""
        return (kernel - 1) * self.dilations[axis] + 1

    def output_sizes(self, sizes: Shape, kernel: Shape) -> Shape:
        self.check(kernel)
        result: list[Dim] = []
        for axis, (size, stride) in enumerate(zip(sizes, self.strides, strict=True)):
            if isinstance(self.padding, Same):
                result.append((size + (stride - 1)) // stride)
                continue
            before, after = self.padding[axis]
            require(before >= 0 and after >= 0, "pads must not be negative")
            span = (kernel[axis] - 1) * self.dilations[axis] + 1
            count = (size + (before + after - span + stride + self.ceil * (stride - 1))) // stride
            if isinstance(count, int) and isinstance(size, int):
                count -= self.ceil and (count - 1) * stride >= size + before
                if count < 1 and size:
                    raise LayerError(
                        f"a window of {show(kernel)} does not fit into an input of {show(sizes)}"
                    )
                count = max(count, 0)
            elif self.ceil:
                count = Symbol()
            result.append(count)
        return tuple(result)

    def pads(self, sizes: tuple[int, ...], kernel: tuple[int, ...]) -> Pads:
        """Return the padding before and after each axis of an input of these sizes."""
        if not isinstance(self.padding, Same):
            return self.padding
        return tuple(
            self.padding.split(maximum(self.span(axis, kernel[axis]) - 1 - (size - 1) % stride, 0))
            for axis, (size, stride) in enumerate(zip(sizes, self.strides, strict=True))
        )

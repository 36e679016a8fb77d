"""Buffers and strided views: where a tensor's elements lie in a plan's memory.

A view is only a shape and strides, so reshaping, transposing, slicing and broadcasting cost no
step. Sizes may be traced, and `same` compares them where a shortcut should add no guard.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

from ..memory.store import Blob
from ..network import DType
from ..network.tape import identity, same, same_sizes

Sizes = tuple[int, ...]


class Buffer:
    """A buffer is memory that is alive from its first step to its last.

    Slot 0 is for a constant, which lies in the blob `block` and not in a run's memory.
    """

    __slots__ = ("block", "external", "first", "last", "overread", "size", "slot")

    def __init__(
        self, slot: int, size: int, external: bool = False, block: Blob[Any] | None = None
    ) -> None:
        self.block = block
        self.slot = slot
        self.size = size
        # An external buffer is not in the arena, so nothing may be read past its end.
        self.external = external
        # If a step does read past its end, it must stay in the arena.
        self.overread = False
        self.first = self.last = -1


def dense_strides(shape: Sizes) -> Sizes:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


class View(NamedTuple):
    """A view's strides count elements, and its `base` counts bytes from the buffer's start."""

    buffer: Buffer
    base: int
    dtype: DType
    shape: Sizes
    strides: Sizes

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if not same(stride, step) and size != 1:
                return 0 in self.shape
            step *= size
        return True

    @property
    def key(self) -> Hashable:
        return self.buffer, self.dtype, identity((self.base, *self.shape, *self.strides))

    def with_layout(self, shape: Sizes, strides: Sizes) -> View:
        return View(self.buffer, self.base, self.dtype, shape, strides)

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = self.shape, self.strides
        return self.with_layout(
            tuple([shape[i] for i in order]), tuple([strides[i] for i in order])
        )

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        base = self.base + start * strides[axis] * self.dtype.itemsize
        shape[axis] = count
        if step != 1 and count > 1:
            strides[axis] *= step
        return View(self.buffer, base, self.dtype, tuple(shape), tuple(strides))

    def broadcast(self, shape: Sizes) -> View:
        if same_sizes(shape, self.shape):
            return self
        kept = [
            0 if size == 1 else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return self.with_layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept))

    def reshaped(self, shape: Sizes) -> View | None:
        """Return the same elements in another shape, or None if that needs a copy."""
        if self.is_dense:
            return self.with_layout(shape, dense_strides(shape))
        sizes, (steps,) = merge_axes(self.shape, [self.strides])
        strides = []
        for size in reversed(shape):
            if size > 1 and sizes[-1] == 1:
                sizes.pop()
                steps.pop()
            if sizes[-1] % size:
                return None
            strides.append(steps[-1])
            sizes[-1] //= size
            steps[-1] *= size
        return self.with_layout(shape, tuple(reversed(strides)))


def merge_axes(shape: Sizes, layouts: Sequence[Sizes]) -> tuple[list[int], list[list[int]]]:
    """Return the fewest loops that walk every layout: their sizes, and each layout's strides."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in layouts]
    pairs = list(zip(merged, layouts, strict=True))
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(same(out[-1], strides[axis] * size) for out, strides in pairs):
            sizes[-1] *= size
            for out, strides in pairs:
                out[-1] = strides[axis]
        else:
            sizes.append(size)
            for out, strides in pairs:
                out.append(strides[axis])
    return sizes, merged

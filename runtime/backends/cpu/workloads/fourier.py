"""Fourier transforms."""

from math import prod

import numpy as np

from ....memory.store import Blob
from ....network import Array
from ....network.layers.algebra import Dft
from ....network.tape import recorded
from ...views import View
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload
from .products import divide_up

# A length with a larger prime factor is turned into a convolution, by Bluestein's method.
_LARGEST_RADIX = 31
# Longer signals are transformed one at a time, not one in each lane.
_LONGEST_IN_LANES = 1 << 14


class FourierArgs(Struct):
    """x is [outer, given, inner, parts], and y is [outer, kept, inner, result_parts]."""

    x: View
    y: View
    outer: int
    inner: int
    given: int
    parts: int
    kept: int
    result_parts: int
    length: int
    inverse: bool
    mirrored: bool  # x is half of a real signal's spectrum
    in_lanes: bool
    # The size of the transforms that are computed. The table has its roots of unity and, if that is
    # not the length, the chirp and then the chirp's spectrum.
    size: int
    table: Blob[np.float32]


def _size_for(length: int) -> int:
    rest = length
    for factor in range(2, _LARGEST_RADIX + 1):
        while rest % factor == 0:
            rest //= factor
    return length if rest == 1 else 1 << (2 * length - 2).bit_length()


def _table(length: int, size: int) -> Array:
    parts = [np.exp(-2j * np.pi * np.arange(size) / size)]
    if size != length:
        chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
        wrapped = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]])
        parts += [chirp, np.fft.fft(wrapped.conj()) / size]
    return np.concatenate(parts).astype(np.complex64)


@workload(Dft)
class FourierWorkload(Workload[Dft]):
    def plan(self, plan: Planner) -> None:
        layer, x, y = self.layer, plan.dense(plan.real(self.x)), plan.new(plan.shape(self.y))
        axis, mirrored = layer.axis % len(x.shape), layer.inverse and layer.one_sided
        outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 : -1])
        length = y.shape[axis] if mirrored else x.shape[axis]
        length = plan.sized(given).integer if (given := self.node.input(1)) else length
        size = recorded(_size_for)(length)
        plan.reserve(64 * size)
        in_lanes = size <= _LONGEST_IN_LANES and outer * inner > 1
        lanes = self.machine.lanes if in_lanes else 1
        args = FourierArgs(
            x=x, y=y, outer=outer, inner=inner, given=x.shape[axis], parts=x.shape[-1],
            kept=y.shape[axis], result_parts=y.shape[-1], length=length, inverse=layer.inverse,
            mirrored=mirrored, in_lanes=in_lanes, size=size, table=plan.table(_table, length, size),
        )  # fmt: skip
        groups = divide_up(outer * inner, lanes)
        plan.step("fourier", args, plan.tiles(groups * size * 60, groups), 16 * size * lanes)
        plan.store(self.y, y)

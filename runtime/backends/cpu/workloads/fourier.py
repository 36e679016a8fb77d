"""Runs the discrete Fourier transform, as a mixed-radix Stockham FFT in float64.

Models mostly transform many short frames, so each signal takes a vector lane, and the butterflies
need no shuffles. The twiddle factors depend on the length, and so belong to the plan.
"""

from math import prod

import numpy as np

from ....memory.store import Blob
from ....network import Array
from ....network.layers.algebra import Dft
from ....network.tape import recorded
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload
from .products import divide_up

# A length with a larger prime factor is computed as a convolution, by Bluestein's method.
_LARGEST_RADIX = 31
# Longer signals are transformed one at a time, not one in each lane.
_LONGEST_IN_LANES = 1 << 14


class FourierArgs(Struct):
    """x is [outer, x_length, inner, x_parts], and y is [outer, y_length, inner, y_parts].

    A real sample has one part, and a complex one two. x is cut or padded with zeros to `length`.
    """

    x: View
    y: View
    outer: int
    inner: int
    x_length: int
    x_parts: int
    y_length: int
    y_parts: int
    length: int
    inverse: bool
    mirrored: bool  # If it is set, x is half of a real signal's spectrum.
    in_lanes: bool
    # The FFTs have this size. The table has their roots of unity and, for Bluestein's method, the
    # chirp and then the chirp's spectrum. The kernel reads it as complex128, which it is.
    size: int
    table: Blob[np.float32]
    spare_offset: int  # Scratch has the signals at its start, and a second array for them here.


def _fft_size(length: int) -> int:
    """Return the length, or for Bluestein's method a power of two that holds the convolution."""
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
    return np.concatenate(parts)


@workload(Dft)
class FourierWorkload(Workload[Dft]):
    def plan(self, plan: Planner) -> None:
        layer, x, y = self.layer, plan.dense(plan.real(self.x)), plan.new(plan.shape(self.y))
        axis, mirrored = layer.axis % len(x.shape), layer.inverse and layer.one_sided
        outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 : -1])
        length = y.shape[axis] if mirrored else x.shape[axis]
        length = plan.sized(given).integer if (given := self.node.input(1)) else length
        size = recorded(_fft_size)(length)
        plan.reserve(128 * size)
        in_lanes = size <= _LONGEST_IN_LANES and outer * inner > 1
        lanes = self.machine.lanes // 2 if in_lanes else 1
        scratch = ScratchLayout()
        scratch.add(size * lanes, np.complex128)
        args = FourierArgs(
            x=x,
            y=y,
            outer=outer,
            inner=inner,
            x_length=x.shape[axis],
            x_parts=x.shape[-1],
            y_length=y.shape[axis],
            y_parts=y.shape[-1],
            length=length,
            inverse=layer.inverse,
            mirrored=mirrored,
            in_lanes=in_lanes,
            size=size,
            table=plan.table(_table, length, size),
            spare_offset=scratch.add(size * lanes, np.complex128),
        )
        groups = divide_up(outer * inner, lanes)
        plan.step("fourier", args, plan.tiles(groups * size * 60, groups), scratch.size)
        plan.store(self.y, y)

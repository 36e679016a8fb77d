"""Chooses the range of each statically quantized tensor, by least error on its histogram.

The histograms take a second pass over the data, since equalization must be decided first. The range
that suits the calibration data best would clip new data, whose extremes go further. So the error
is that of a mixture, in which some samples are stretched as far as these have varied.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ..runtime.network import UNBOUNDED, Array, Bounds, Encoding, Quantization
from .data import StoredRuns
from .equalization import Gains, broadcast_gains
from .graph import FileOperator, joined
from .statistics import Statistics, Watcher

_BINS = 1024
# Each end of a range is one of these shares of the most extreme value to expect.
_CLIPPINGS = np.geomspace(1, 0.2, 33)
# This share of new samples is taken to be stretched, by this factor at most.
_STRETCHED_SHARE, _LONGEST_STRETCH = 0.25, 2
# Clipping errs in one direction, on the values that matter most, and more so on unseen data. So its
# squared error counts this many times that of rounding.
_CLIPPING_COST = 8
# With 16 bits, room for unseen values costs next to nothing.
_ROOM_IN_16_BITS = 2
_NARROWEST = 1e-12


class TensorRange(NamedTuple):
    """A tensor range has the ends to use with 8 bits, and the largest magnitude that was seen."""

    low: float
    high: float
    peak: float
    is_fixed: bool = False

    def encoding(self, bits: int) -> Encoding:
        """Return the signed encoding. That of 16 bits is symmetric, as TFLite requires."""
        if bits == 16:
            reach = self.peak * (1 if self.is_fixed else _ROOM_IN_16_BITS)
            return Encoding(np.dtype(np.int16), Quantization.of(reach / 2**15))
        scale = (self.high - self.low) / (256 if self.is_fixed else 255)
        zero_point = min(round(-self.low / scale) - 128, 127)
        return Encoding(np.dtype(np.int8), Quantization.of(scale, zero_point))


def whole_range(low: float, high: float, is_fixed: bool = False) -> TensorRange:
    """Return the range that holds these values and zero. One for only zeros is made up."""
    low, high = min(low, 0), max(high, 0)
    high = high if high - low > _NARROWEST else 1
    return TensorRange(low, high, max(-low, high), is_fixed)


def find_ranges(
    watcher: Watcher,
    runs: StoredRuns,
    operators: Collection[FileOperator],
    statistics: Statistics,
    gains: Mapping[str, Gains],
) -> dict[str, TensorRange]:
    """Return a range for each input and output of the operators, after its gains."""
    alone = [[name] for one in operators for name in one.data + one.outputs]
    shared = [one.data + one.outputs for one in operators if one.form and one.form.shares_range]
    fixed: dict[str, Bounds] = {
        one.outputs[0]: one.form.fixed_range
        for one in operators
        if one.form and one.form.fixed_range
    }
    groups = joined(alone + shared)
    histograms: dict[str, _Histogram] = {}
    for names in groups:
        extremes = [
            side * (gains[name].values if name in gains else 1)
            for name in names
            for side in (statistics.tensors[name].low, statistics.tensors[name].high)
        ]
        low, high = min(x.min() for x in extremes), max(x.max() for x in extremes)
        histograms |= dict.fromkeys(names, _Histogram(whole_range(float(low), float(high))))

    def visit(name: str, x: Array) -> None:
        if name in histograms:
            histograms[name].add(x, broadcast_gains(gains.get(name), x))

    if histograms:
        watcher.run_all(runs, visit, "Finding ranges")
    moved = {name for x in operators if x.form and not x.form.rounds for name in x.outputs}
    clamps = {name: operator.clamp for operator in operators for name in operator.outputs}
    ranges: dict[str, TensorRange] = {}
    for names in groups:
        seen = histograms[names[0]]
        prescribed = (fixed[name] for name in names if name in fixed)
        wide = [x for x in prescribed if x[0] <= seen.whole.low and seen.whole.high <= x[1]]
        bounds = [clamps.get(name, UNBOUNDED) for name in names if name not in moved]
        best = whole_range(*wide[0], True) if wide else seen.best_range(bounds)
        ranges |= dict.fromkeys(names, best)
    return ranges | {name: whole_range(*bounds, True) for name, bounds in fixed.items()}


class _Histogram:
    def __init__(self, whole: TensorRange) -> None:
        self.whole, self._counts = whole, np.zeros(_BINS + 1, np.int64)
        self._width = (whole.high - whole.low) / _BINS
        # These count the runs whose least and whose greatest value fall in each bin.
        self._extremes = np.zeros((2, _BINS + 1), np.int64)

    def add(self, x: Array, gains: Array) -> None:
        """Count the values that are not zero, since any range holds zero exactly."""
        offset = np.float32(0.5 - self.whole.low / self._width)
        bins = (x * (gains / np.float32(self._width)) + offset).astype(np.int16).ravel()
        counts = np.bincount(bins.clip(0, _BINS), minlength=_BINS + 1)
        self._extremes[[0, 1], np.flatnonzero(counts)[[0, -1]]] += 1
        self._counts += counts
        self._counts[int(offset)] -= np.count_nonzero(x == 0)

    def best_range(self, clamps: list[Bounds]) -> TensorRange:
        """Return the range with the least error, given the clamps that the values come through."""
        whole, limits = self.whole, np.abs(clamps).max(0)
        values = whole.low + self._width * np.arange(_BINS + 1)
        ends, costs = [], []
        sides = zip((-values, values), whole[:2], self._extremes, limits, strict=True)
        for sizes, end, extremes, limit in sides:
            usual = sizes[np.searchsorted(extremes.cumsum(), extremes.sum() / 2)]
            stretch = min(abs(end) / max(usual, self._width), _LONGEST_STRETCH)
            stretched = np.minimum(sizes * max(stretch, 1), limit)
            ends.append(min(abs(end) * max(stretch, 1), limit) * _CLIPPINGS)
            seen, new = (np.maximum(x - ends[-1][:, None], 0) ** 2 for x in (sizes, stretched))
            costs.append((seen + _STRETCHED_SHARE * (new - seen)) @ self._counts)
        rounding = (np.add.outer(*ends) / 255) ** 2 / 12 * self._counts.sum()
        total = rounding + _CLIPPING_COST * np.add.outer(*costs)
        low, high = divmod(int(total.argmin()), len(_CLIPPINGS))
        return whole._replace(low=-float(ends[0][low]), high=float(ends[1][high]))

"""Measures how far one tensor is from another, and whether rounding explains that.

The measure is the relative error in the L2 norm. It hides a small channel that has been lost beside
large ones, as happens when one scale quantizes a concatenation, so channels and parts are checked
too.
"""

from dataclasses import dataclass, field
from math import inf

import numpy as np

from ..runtime.network import Array, Encoding, integer_range
from .points import Meaning

# Rounding may cause these relative errors, by the narrowest dtype that takes part.
_FLOAT32_TOLERANCE = 1e-3
_TOLERANCES = {"float16": 0.02, "int16": 0.02, "uint16": 0.02, "bfloat16": 0.05, "8": 0.15}
_COARSEST_TOLERANCE = 0.4

# A tensor that is smaller than this throughout is measured against this size.
_NEGLIGIBLE = 1e-6
# A channel or part with this relative error has lost what it held.
_LOST = 0.5
_FEWEST_CHANNEL_VALUES = 4


def tolerance_of(dtypes: set[str]) -> float:
    keys = {"8" if "8" in name else name for name in dtypes}
    tolerances = [_TOLERANCES.get(key, _COARSEST_TOLERANCE) for key in keys]
    return max(tolerances, default=_FLOAT32_TOLERANCE)


@dataclass
class Difference:
    """A difference's `error` is the norm of the gap between two tensors over the baseline's."""

    error: float
    max_error: float
    cosine: float | None = None
    channel_errors: Array = field(default_factory=lambda: np.empty(0))
    # This channel adds most to the error, or to that of a lost part.
    worst_channel: int | None = None
    # These channels held many values, and have collapsed to one or two.
    lost_channels: list[int] = field(default_factory=list)
    # This is set if one whole part of a concatenation is gone.
    lost_part: bool = False


def measure(baseline: Array, tested: Array, meaning: Meaning) -> Difference:
    if baseline.shape != tested.shape:
        return Difference(inf, inf)
    if baseline.dtype.kind in "OUS" or tested.dtype.kind in "OUS":
        share = float(np.mean(baseline != tested)) if baseline.size else 0.0
        return Difference(share, float(share > 0))
    if not baseline.size:
        return Difference(0.0, 0.0)
    expected, found = (_by_channel(array, meaning) for array in (baseline, tested))
    # Equal NaNs and infinities agree, and so do two masks that both shut a softmax.
    agreed = ~np.isfinite(expected) & ((expected == found) | np.isnan(expected) & np.isnan(found))
    agreed |= (expected <= -1e9) & (found <= -6e4)
    expected[agreed] = found[agreed] = 0
    if not (np.isfinite(expected).all() and np.isfinite(found).all()):
        return Difference(inf, inf)
    gaps = found - expected
    noise, signal, power = (np.einsum("ij,ij->i", x, x) for x in (gaps, expected, found))
    count = expected.shape[1]
    signal_or_floor = np.maximum(signal, count * _NEGLIGIBLE**2)
    errors = np.sqrt(noise / signal_or_floor)
    norms = np.sqrt(signal.sum() * power.sum())
    was_rich = _count_inner(expected) >= max(count / 2, _FEWEST_CHANNEL_VALUES)
    lost = (errors >= _LOST) & was_rich & (_count_inner(found) == 0)
    lost_part = _has_lost_part(noise, signal_or_floor, meaning.parts)
    worst = (noise * lost if lost_part and lost.any() else noise).argmax()
    return Difference(
        float(np.sqrt(noise.sum() / signal_or_floor.sum())),
        float(np.abs(gaps).max()),
        float(np.vdot(expected, found) / norms) if norms else None,
        errors,
        int(worst) if noise.any() else None,
        np.flatnonzero(lost).tolist(),
        lost_part,
    )


def without_padding(array: Array, is_real: Array | None) -> Array:
    """Put zeros where a tensor belongs to a padding token. `is_real` is [texts, tokens]."""
    if is_real is None or array.dtype.kind in "OUS":
        return array
    (count, width), shape = is_real.shape, array.shape
    if shape[:1] == (count * width,):
        sizes = [[count * width, *[1] * (len(shape) - 1)]]
    else:
        axes = [
            axis for axis, size in enumerate(shape) if axis and size == width and shape[0] == count
        ]
        # Attention's scores have an axis of queries and one of keys.
        chosen = axes[-2:] if len(shape) == 4 and shape[2] == shape[3] else axes[:1]
        sizes = [
            [count, *(width if at == axis else 1 for at in range(1, len(shape)))] for axis in chosen
        ]
    for size in sizes:
        array = np.where(is_real.reshape(size), array, 0)
    return array


def _by_channel(array: Array, meaning: Meaning) -> Array:
    """Return a new float64 array with a row for each channel."""
    array = np.atleast_1d(array)
    axis = meaning.channel_axis if -array.ndim <= meaning.channel_axis < array.ndim else -1
    return np.moveaxis(array, axis, 0).astype(np.float64, order="C").reshape(array.shape[axis], -1)


def _count_inner(rows: Array) -> Array:
    """Count the values of each row that are neither its least nor its greatest."""
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    return np.asarray(np.count_nonzero((rows > low) & (rows < high), axis=1))


def _has_lost_part(noise: Array, signal: Array, parts: tuple[int, ...]) -> bool:
    if sum(parts) != len(noise):
        return False
    borders = np.cumsum(parts[:-1], dtype=int)
    pieces = zip(np.split(noise, borders), np.split(signal, borders), strict=True)
    return any(lost.sum() > _LOST**2 * whole.sum() for lost, whole in pieces)


@dataclass(frozen=True)
class Allowance:
    """An allowance is the error that rounding may put into one tensor."""

    tolerance: float
    # This is the quantization step of the coarser side.
    step: float
    same_encoding: bool
    is_probability: bool

    def covers(self, difference: Difference, *, every_channel: bool = False) -> bool:
        within_step = difference.max_error <= 1.01 * self.step
        if within_step and (self.same_encoding or self.is_probability):
            return True
        if self.is_probability:
            return difference.error <= self.tolerance or difference.max_error <= self.tolerance / 10
        if difference.lost_part or (every_channel and difference.lost_channels):
            return False
        return difference.error <= self.tolerance or (within_step and difference.error < _LOST)


def saturation(values: Array, encoding: Encoding | None) -> float:
    """Return the error that comes of nothing but clipping to the quantized range."""
    if encoding is None or not np.any(values):
        return 0.0
    low, high = (
        encoding.quantization.dequantize(np.full(values.shape, stored, encoding.dtype))
        for stored in integer_range(encoding.dtype)
    )
    clipped = np.clip(values, np.minimum(low, high), np.maximum(low, high))
    return measure(values, clipped, Meaning()).error


def step_of(encoding: Encoding | None) -> float:
    return float(np.abs(encoding.quantization.scale).max()) if encoding else 0.0

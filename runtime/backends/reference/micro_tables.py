"""TFLite Micro computes its 16-bit sigmoid, tanh and softmax by interpolating in lookup tables.

Each entry is moved by half of the error that interpolation makes midway to the next one.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ...network import Array
from .fixed_point import QuantizedMultiplier, bit_length, round_away, saturate

_SIGMOID_STEPS_PER_UNIT = 24
# As the sigmoid table's input, this integer stands for 1.
_SIGMOID_INPUT_ONE = 512 * _SIGMOID_STEPS_PER_UNIT
_SOFTMAX_REACH = 10


@cache
def _sigmoid_table() -> Array:
    values = 2**16 / (1 + np.exp(-np.arange(0, 256.5, 0.5) / _SIGMOID_STEPS_PER_UNIT))
    here, midway, following = values[:-1:2], values[1::2], values[2::2]
    table: Array = np.rint(here + (midway - (here + following) / 2) / 2).astype(np.int64)
    table[-1] = 2**16 - 1
    return table


def _upper_sigmoid(x: Array, scale: float, bits: int, limit: int) -> tuple[Array, Array]:
    """Return whether x is negative, and sigmoid(|x|) with 16 + `bits` bits of fraction."""
    factor = scale * _SIGMOID_INPUT_ONE
    shift = int(np.clip(np.floor(np.log2(32767 / factor)), 0, 31))
    scaled = (x * int(factor * 2**shift) + (1 << shift >> 1)) >> shift
    index, offset = np.divmod(np.abs(scaled), 1 << bits)
    low, high = (_sigmoid_table().take(at, mode="clip") for at in (index, index + 1))
    return scaled < 0, np.where(index < 255, (low << bits) + offset * (high - low), limit << bits)


def sigmoid(x: Array, scale: float) -> Array:
    """Return the sigmoid of x * scale, with 15 bits of fraction."""
    negative, upper = _upper_sigmoid(x, scale, 9, 2**16 - 2)
    return np.asarray(np.where(negative, 2**25 - upper - 1, upper) + 2**9 >> 10)


def tanh(x: Array, scale: float) -> Array:
    """Return tanh(y) = 2 * sigmoid(2 * y) - 1 for y = x * scale, with 15 bits of fraction."""
    negative, upper = _upper_sigmoid(x, scale, 8, 2**16 - 1)
    return np.asarray(np.where(negative, 2**23 - upper - 1, upper - 2**23) + 2**7 >> 8)


def _sampled(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """Tabulate a function in 513 entries, for int16 inputs that span `low` to `high`."""
    values = function(np.linspace(low, high, 1025)).astype(np.float32) * 2**15
    here, midway = round_away(values[::2]), round_away(values[1::2])
    error = round_away((values[2::2] + here[:-1].astype(np.float32)) / 2) - midway
    return saturate(here - np.append(round_away(error / 2), 0), 16).astype(np.int64)


@cache
def _softmax_tables() -> tuple[Array, Array]:
    return _sampled(np.exp, -_SOFTMAX_REACH, 0), _sampled(lambda x: 1 / (1 + x), 0, 1)


def _look_up(table: Array, x: Array) -> Array:
    index, offset = np.divmod(saturate(x, 16) + 2**15, 128)
    return np.asarray(table[index] + ((table[index + 1] - table[index]) * offset + 64 >> 7))


def softmax(x: Array, scale: float, axis: int) -> Array:
    """Return the softmax of x * scale, with 15 bits of fraction."""
    exponentials, reciprocals = _softmax_tables()
    below = x - x.max(axis, keepdims=True, initial=-(2**31))
    to_table = QuantizedMultiplier.of(scale / (_SOFTMAX_REACH / 65535))
    powers = _look_up(exponentials, to_table.apply(below) + 32767)
    total = powers.sum(axis, keepdims=True)
    length = bit_length(total)
    normalized = (total << 31 - length) + 2**13 >> 14
    shares = powers * _look_up(reciprocals, normalized - 3 * 2**15)
    return np.asarray(shares + (1 << length - 2) >> length - 1)

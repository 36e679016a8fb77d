"""This is the fixed-point arithmetic of TFLite's integer kernels (gemmlowp's), on int64 arrays.

It must give the same bits, so each function rounds where and as the original does. A number of
`bits` bits with `integer_bits` integer bits has bits - 1 - integer_bits bits of fraction.
"""

from __future__ import annotations

from math import exp, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...network import Array


def saturate(x: ArrayLike, bits: int) -> Array:
    return np.asarray(np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1))


def round_away(x: ArrayLike) -> Array:
    """Round to the nearest integer, with ties away from zero."""
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def divide(x: Array, divisor: ArrayLike) -> Array:
    """Divide by a positive number, rounding towards zero."""
    return np.asarray(np.sign(x) * (np.abs(x) // np.asarray(divisor)))


def shift_right(x: Array, count: ArrayLike) -> Array:
    """Divide by a power of two, with ties away from zero (RoundingDivideByPOT)."""
    amount: Array = np.asarray(count, np.int64)
    half = (1 << amount) // 2
    return np.asarray(np.sign(x) * np.right_shift(np.abs(x) + half, amount))


def multiply(a: Array, b: Array | int, bits: int = 32) -> Array:
    """Return the high half of 2 * a * b, with ties going up (SaturatingRoundingDoublingHighMul)."""
    product: Array = a * b + (1 << bits - 2)
    return saturate(product >> bits - 1, bits)


def bit_length(x: ArrayLike) -> Array:
    return np.asarray(np.frexp(np.asarray(x, np.float64))[1], np.int64)


class QuantizedMultiplier(NamedTuple):
    """A quantized multiplier is the real number fraction * 2**(shift - 31)."""

    fraction: Array
    shift: Array

    @classmethod
    def of(cls, real: ArrayLike) -> QuantizedMultiplier:
        mantissa, exponent = np.frexp(np.asarray(real, np.float64))
        fraction = round_away(mantissa * 2**31).astype(np.int64)
        carry = (fraction == 2**31).astype(np.int64)
        shift = exponent + carry
        kept = shift >= -31
        return cls((fraction >> carry) * kept, shift * kept)

    @property
    def short_fraction(self) -> Array:
        """Return the fraction rounded to 16 bits."""
        return saturate((self.fraction + (1 << 15)) >> 16, 16)

    def apply(self, x: Array) -> Array:
        """Multiply x, rounding twice: at bit 31 of the product, and in the shift."""
        raised = saturate(x << np.clip(self.shift, 0, 31), 32)
        return shift_right(multiply(raised, self.fraction), np.maximum(-self.shift, 0))

    def apply_wide(self, x: Array) -> Array:
        """Multiply 64-bit accumulators by the 16-bit fraction, rounding once with ties going up."""
        amount = np.maximum(15 - self.shift, 1)
        return np.asarray((x * self.short_fraction + (1 << amount - 1)) >> amount)


def _constant(real: float, integer_bits: int, bits: int) -> Array:
    return shift_right(np.array(round(real * 2 ** (31 - integer_bits))), 32 - bits)


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Return exp(x) for x <= 0, with no integer bits.

    A Taylor series around -1/8 covers the last quarter, and each higher bit multiplies that by a
    constant.
    """
    point = bits - 1 - integer_bits
    quarter = 1 << point - 2
    rest = (x & quarter - 1) - quarter
    t = (rest << integer_bits) + (1 << bits - 4)
    t2 = multiply(t, t, bits)
    t3, t4 = multiply(t2, t, bits), multiply(t2, t2, bits)
    tail = multiply(shift_right(t4, 2) + t3, _constant(1 / 3, 0, bits), bits)
    centre = _constant(exp(-1 / 8), 0, bits)
    result = saturate(centre + multiply(centre, t + shift_right(tail + t2, 1), bits), bits)
    for power in range(-2, min(integer_bits, 5)):
        scaled = multiply(result, _constant(exp(-(2.0**power)), 0, bits), bits)
        result = np.where((rest - x) & 1 << point + power, scaled, result)
    return np.select([x == 0, x < -32 << point], [(1 << bits - 1) - 1, 0], result)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """Return 2 / (1 + x) with two integer bits, by Newton's method."""
    half_sum = (x + (1 << bits - 1)) >> 1
    guess = _constant(48 / 17, 2, bits) + multiply(half_sum, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << bits - 3) - multiply(half_sum, guess, bits)
        guess = guess + saturate(multiply(guess, error, bits) << 2, bits)
    return np.asarray(guess)


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    return saturate(_two_over_one_plus(x, bits) << 1, bits)


def sigmoid(x: Array, integer_bits: int, bits: int = 32) -> Array:
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.select([x > 0, x < 0], [upper, (1 << bits - 1) - 1 - upper], 1 << bits - 2)


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    return np.asarray(np.sign(x) * saturate((ratio - (1 << bits - 3)) << 2, bits))


def inverse_root(x: Array) -> QuantizedMultiplier:
    """Return 1 / sqrt(x) for integers, by Newton's method on x scaled into [2**27, 2**29)."""
    pairs = (29 - bit_length(x)) // 2
    scaled = np.where(pairs < 0, x >> np.maximum(-2 * pairs, 0), x << np.maximum(2 * pairs, 0))
    half = shift_right(scaled >> 1, 1)
    guess = np.full_like(x, 1 << 28)
    for _ in range(5):
        cube = saturate(multiply(multiply(guess, guess), guess) << 6, 32)
        guess = saturate((multiply(guess, 3 << 27) - multiply(half, cube)) << 3, 32)
    fraction = multiply(guess, _constant(sqrt(0.5), 0, 32)) << np.maximum(pairs - 11, 0)
    shift = np.minimum(pairs - 11, 0)
    return QuantizedMultiplier(np.where(x > 1, fraction, 2**31 - 1), np.where(x > 1, shift, 0))

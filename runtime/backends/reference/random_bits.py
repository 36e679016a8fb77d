"""This workload has the generators of Salmon and others, "Parallel random numbers" (2011).

Each is a keyed bijection of a counter, so all the counters are computed at once.
"""

import numpy as np

from ...network import Array
from ...network.layers.random_bits import RandomBits
from .registry import workload

_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)


def _halves(wide: Array) -> tuple[Array, Array]:
    """Return the low and the high 32 bits."""
    return wide.astype(np.uint32), (wide >> 32).astype(np.uint32)


def _threefry(key: Array, counters: Array) -> list[Array]:
    keys = *key, key[0] ^ key[1] ^ _THREEFRY_PARITY
    a, b = (half + word for half, word in zip(_halves(counters), key, strict=True))
    for injection in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[(injection - 1) % 2]:
            a = a + b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection
    return [a, b]


def _philox(key: Array, counters: Array, upper: Array) -> list[Array]:
    a, b, c, d = *_halves(counters), *_halves(np.broadcast_to(upper, counters.shape))
    for _ in range(10):
        first_low, first_high = _halves(a.astype(np.uint64) * _PHILOX_MULTIPLIERS[0])
        second_low, second_high = _halves(c.astype(np.uint64) * _PHILOX_MULTIPLIERS[1])
        a, b, c, d = second_high ^ b ^ key[0], second_low, first_high ^ d ^ key[1], first_low
        key = key + _PHILOX_KEY_STEPS
    return [a, b, c, d]


@workload(RandomBits, stored=True)
def random_bits(layer: RandomBits, state: Array) -> tuple[Array, Array]:
    blocks = -(-layer.count // (2 if layer.threefry else 4))
    key, counters = (
        np.concatenate(_halves(state[:1])),
        state[1] + np.arange(blocks, dtype=np.uint64),
    )
    # A Philox state of two numbers uses the key as the counter's upper half.
    upper = state[2 % len(state)]
    words = _threefry(key, counters) if layer.threefry else _philox(key, counters, upper)
    later = state.copy()
    later[1:2] += blocks
    return later, np.stack(words, -1).ravel()[: layer.count]

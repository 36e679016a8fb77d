"""Locality-sensitive hashing, with FarmHash's 64-bit fingerprint."""

import numpy as np

from ...network import Array, check_limit
from ...network.allocation import check_array
from ...network.layers.hashing import LshProjection
from .registry import workload

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81


def _word(data: bytes, at: int, size: int = 8) -> int:
    return int.from_bytes(data[at : at + size or None], "little")


def _rotate(x: int, places: int) -> int:
    x &= _MASK
    return (x >> places | x << 64 - places) & _MASK


def _fold(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _mix(u: int, v: int, factor: int) -> int:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor & _MASK


def _short(data: bytes, factor: int) -> int:
    """Of 4 to 16 bytes."""
    if len(data) < 8:
        return _mix(len(data) + (_word(data, 0, 4) << 3), _word(data, -4, 4), factor)
    head, tail = _word(data, 0) + _K2, _word(data, -8)
    return _mix(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)


def _medium(data: bytes, factor: int) -> int:
    """Of 17 to 64 bytes."""

    def mix_words(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
        first = _rotate(a + b, 43) + _rotate(c, 30) + d
        return first, _mix(first, a + _rotate(b + salt, 18) + c, factor)

    head = _word(data, 0) * (_K1 if len(data) <= 32 else _K2)
    y, z = mix_words(head, _word(data, 8), _word(data, -8) * factor, _word(data, -16) * _K2, _K2)
    if len(data) <= 32:
        return z
    c, d = (y + _word(data, -32)) * factor, (z + _word(data, -24)) * factor
    return mix_words(_word(data, 16) * factor, _word(data, 24), c, d, head)[1]


def _absorb(words: list[int], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    b = _rotate(b + a + words[3], 21) + _rotate(total, 44)
    return total + words[3] & _MASK, b + a & _MASK


def _long(data: bytes) -> int:
    """In blocks of 64 bytes. The last one overlaps its predecessor, and is mixed harder."""
    y = _SEED * _K1 + 113
    x, z = _SEED * _K2 + _word(data, 0), _fold(y * _K2 + 113) * _K2
    v = w = (0, 0)
    factor, weight, last = _K1, 1, len(data) - 64
    for start in (*range(0, last, 64), last):
        words = [_word(data, start + 8 * index) for index in range(8)]
        if start == last:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            lengthened = w[0] + (len(data) - 1) % 64
            v, w = (v[0] + lengthened, v[1]), (v[0] + 2 * lengthened, w[1])
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v, w = _absorb(words, v[1] * factor, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    first = _mix(v[0], w[0], factor) + _fold(y) * _K0 + z
    return _mix(first, _mix(v[1], w[1], factor) + x, factor)


def _fingerprint(data: bytes) -> int:
    """Of at least 4 bytes."""
    if len(data) > 64:
        return _long(data)
    return (_short if len(data) <= 16 else _medium)(data, _K2 + 2 * len(data))


@workload(LshProjection, stored=True)
def lsh_projection(
    layer: LshProjection, seeds: Array, x: Array, weights: Array | None = None
) -> Array:
    check_limit("loop_turns", len(x), "an iteration for each row that is hashed")
    check_array((seeds.size, len(x)), int, "the fingerprints of the rows")
    check_limit("tensor_bytes", seeds.size * x.nbytes, "the bytes that are hashed")
    rows = [x[at : at + 1].tobytes() for at in range(len(x))]
    prints = [[_fingerprint(seed.tobytes() + row) for row in rows] for seed in seeds.flat]
    signed = (
        np.array(prints, np.uint64).reshape(seeds.size, len(x)).view(np.int64).astype(np.float64)
    )
    bits = ((signed if weights is None else signed * weights).sum(-1) > 0).astype(np.int32)
    if not layer.sparse:
        return np.asarray(bits)
    functions, width = seeds.shape
    packed = bits.reshape(seeds.shape) @ (1 << np.arange(width)[::-1])
    return np.asarray(packed + (np.arange(functions) << width)).astype(np.int32)

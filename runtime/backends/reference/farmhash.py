"""FarmHash's Fingerprint64, the hash of TFLite's LSH_PROJECTION.

It is written out because no package of it has wheels for every system and Python that nncli
supports, so depending on one would make an install need a compiler for one rare operator. A
fingerprint's values are fixed by definition, so this code has no upstream changes to follow.
The docstrings name the functions of farmhashna that each one stands for.

Python's integers do not wrap, so a value is masked to 64 bits wherever its high bits would matter.
"""

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81


def fingerprint64(data: bytes) -> int:
    """Return the unsigned hash of at least 4 bytes. Every key starts with a float32 seed."""
    if len(data) > 64:
        return _hash_over_64(data)
    factor = _K2 + 2 * len(data)
    return _hash_4_to_16(data, factor) if len(data) <= 16 else _hash_17_to_64(data, factor)


def _fetch(data: bytes, at: int, size: int = 8) -> int:
    """Read a little-endian word. A negative offset counts from the end."""
    return int.from_bytes(data[at : at + size or None], "little")


def _rotate(x: int, bits: int) -> int:
    x &= _MASK
    return (x >> bits | x << 64 - bits) & _MASK


def _shift_mix(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _hash_pair(u: int, v: int, factor: int) -> int:
    """Compute HashLen16, which mixes two words into one."""
    return _shift_mix((v ^ _shift_mix((u ^ v) * factor)) * factor) * factor & _MASK


def _hash_4_to_16(data: bytes, factor: int) -> int:
    """Compute HashLen0to16, for 4 bytes or more."""
    if len(data) < 8:
        return _hash_pair(len(data) + (_fetch(data, 0, 4) << 3), _fetch(data, -4, 4), factor)
    head, tail = _fetch(data, 0) + _K2, _fetch(data, -8)
    return _hash_pair(
        _rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor
    )


def _hash_17_to_64(data: bytes, factor: int) -> int:
    """Compute HashLen17to32 or HashLen33to64, whose first round has the same form."""

    def mix_words(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
        first = _rotate(a + b, 43) + _rotate(c, 30) + d
        return first, _hash_pair(first, a + _rotate(b + salt, 18) + c, factor)

    head = _fetch(data, 0) * (_K1 if len(data) <= 32 else _K2)
    y, z = mix_words(head, _fetch(data, 8), _fetch(data, -8) * factor, _fetch(data, -16) * _K2, _K2)
    if len(data) <= 32:
        return z
    c, d = (y + _fetch(data, -32)) * factor, (z + _fetch(data, -24)) * factor
    return mix_words(_fetch(data, 16) * factor, _fetch(data, 24), c, d, head)[1]


def _weak_hash_32(words: list[int], a: int, b: int) -> tuple[int, int]:
    """Compute WeakHashLen32WithSeeds of the first four words."""
    a += words[0]
    total = a + words[1] + words[2]
    b = _rotate(b + a + words[3], 21) + _rotate(total, 44)
    return total + words[3] & _MASK, b + a & _MASK


def _hash_over_64(data: bytes) -> int:
    """Run the loop of Hash64 over 64-byte chunks.

    The last chunk may overlap the one before it, and is mixed with other constants.
    """
    y = _SEED * _K1 + 113
    x, z = _SEED * _K2 + _fetch(data, 0), _shift_mix(y * _K2 + 113) * _K2
    v = w = (0, 0)
    factor, weight, last = _K1, 1, len(data) - 64
    for start in (*range(0, last, 64), last):
        words = [_fetch(data, start + 8 * index) for index in range(8)]
        if start == last:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            lengthened = w[0] + (len(data) - 1) % 64
            v, w = (v[0] + lengthened, v[1]), (v[0] + 2 * lengthened, w[1])
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v = _weak_hash_32(words, v[1] * factor, x + w[0])
        w = _weak_hash_32(words[4:], z + w[1], y + words[2])
        x, z = z, x
    first = _hash_pair(v[0], w[0], factor) + _shift_mix(y) * _K0 + z
    return _hash_pair(first, _hash_pair(v[1], w[1], factor) + x, factor)

"""This workload computes Austin Appleby's MurmurHash3, in its 32-bit form for x86."""

from struct import iter_unpack

import numpy as np

from ...network import Array
from ...network.layers.murmur import MurmurHash
from .registry import workload
from .strings import check_strings

_MASK = 2**32 - 1


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _MASK


def _scrambled(word: int) -> int:
    return _rotated(word * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK


def _hash(key: bytes, seed: int) -> int:
    state, tail = seed & _MASK, len(key) // 4 * 4
    for (word,) in iter_unpack("<I", key[:tail]):
        state = _rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64 & _MASK
    state ^= _scrambled(int.from_bytes(key[tail:], "little")) ^ len(key) & _MASK
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ state >> shift) * factor & _MASK
    return state ^ state >> 16


@workload(MurmurHash, stored=True)
def murmur_hash(layer: MurmurHash, x: Array) -> Array:
    check_strings(layer, [x])
    keys = (k.encode(errors="surrogatepass") if x.dtype.hasobject else k.tobytes() for k in x.flat)
    hashes = np.array([_hash(key, layer.seed) for key in keys], np.uint32).reshape(x.shape)
    return hashes.view(np.int32) if layer.signed else hashes

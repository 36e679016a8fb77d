"""This module computes locality-sensitive hashes as LiteRT does, from FarmHash fingerprints."""

import numpy as np

from ...network import Array, check_limit
from ...network.allocation import check_array
from ...network.layers.hashing import LshProjection
from .farmhash import fingerprint64
from .registry import workload


@workload(LshProjection, stored=True)
def lsh_projection(
    layer: LshProjection, seeds: Array, x: Array, weights: Array | None = None
) -> Array:
    check_limit("loop_turns", len(x), "an iteration for each row that is hashed")
    check_array((seeds.size, len(x)), int, "the fingerprints of the rows")
    check_limit("tensor_bytes", seeds.size * x.nbytes, "the bytes that are hashed")
    rows = [x[at : at + 1].tobytes() for at in range(len(x))]
    hashes = [[fingerprint64(seed.tobytes() + row) for row in rows] for seed in seeds.flat]
    signed = np.array(hashes, np.uint64).view(np.int64).astype(np.float64)
    signed = signed.reshape(seeds.size, len(x))
    bits = ((signed if weights is None else signed * weights).sum(-1) > 0).astype(np.int32)
    if not layer.sparse:
        return np.asarray(bits)
    functions, width = seeds.shape
    packed = bits.reshape(seeds.shape) @ (1 << np.arange(width)[::-1])
    return np.asarray(packed + (np.arange(functions) << width)).astype(np.int32)

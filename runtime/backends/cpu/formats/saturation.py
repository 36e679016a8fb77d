"""Makes weights safe for AVX2's byte multiply-add, which sums each pair of products in 16 bits.

No input can saturate a pair whose weights of one sign add up to at most 128. Most pairs of a
trained matrix are that small. The others keep what fits, and leave the rest to extra turns.
"""

from typing import NamedTuple

import numpy as np

from ....network import Array

# With more extra turns than this, for each ordinary one, multiplying 16-bit numbers is quicker.
_MOST_EXTRA = 0.3


class Split(NamedTuple):
    """Int8 weights of [columns, quads, 4], and the extra turns, sorted by vector of columns."""

    kept: Array
    vectors: Array
    quads: Array
    excess: Array  # [turns, lanes, 4]


def split(weights: Array, lanes: int) -> Split | None:
    """From int8 or int16 [columns, quads, 4], or None if too many are large."""
    padded = np.pad(weights, ((0, -len(weights) % lanes), (0, 0), (0, 0)))
    by_vector = padded.reshape(-1, lanes, *weights.shape[1:])
    unsafe = np.stack([_unsafe_quads(part) for part in by_vector])
    if unsafe.mean() > _MOST_EXTRA:
        return None
    vectors, quads = np.nonzero(unsafe)
    rest = by_vector[vectors, :, quads].astype(np.int16)
    part = by_vector[vectors, :, quads] = _safe_part(rest)
    rounds = []
    while True:  # a weight less its zero point may need three extra turns
        rest -= part
        left = rest.any((1, 2))
        vectors, quads, rest = vectors[left], quads[left], rest[left]
        part = _safe_part(rest)
        rounds.append((vectors, quads, part))
        if not len(rest):
            break
    vectors, quads, excess = map(np.concatenate, zip(*rounds, strict=True))
    order = np.argsort(vectors, kind="stable")
    kept = padded[: len(weights)].astype(np.int8, copy=False)
    return Split(kept, vectors[order], quads[order], excess[order])


def _unsafe_quads(weights: Array) -> Array:
    """Of [lanes, quads, 4]."""
    rows = weights.reshape(len(weights), -1)
    sums = np.add(rows[:, ::2], rows[:, 1::2], dtype=np.int16)
    unsafe = np.abs(sums, out=sums).max(0) > 128
    if weights.dtype != np.int8:
        wide = (rows.min(0) < -128) | (rows.max(0) > 127)
        unsafe |= wide[::2] | wide[1::2]
    return np.asarray(unsafe[::2] | unsafe[1::2])


def _safe_part(weights: Array) -> Array:
    part = weights.clip(-128, 127)
    first, second = part[..., ::2], part[..., 1::2]
    second[...] = second.clip(-128 - first.clip(max=0), 128 - first.clip(min=0))
    return part.astype(np.int8)

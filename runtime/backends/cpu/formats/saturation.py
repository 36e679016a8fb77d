"""Makes weights safe for x86's `pmaddubsw`, which sums each pair of int8 products in 16 bits.

That instruction is quicker than widening to int16, but it saturates. No input can saturate a pair
whose weights of one sign add up to at most 128, and most pairs of a trained matrix are that small.
The others keep what fits, and leave the rest to extra k-steps, so the result stays exact.
"""

from typing import NamedTuple

import numpy as np

from ....network import Array

# With more extra k-steps than this for each ordinary one, widening to int16 is quicker.
_MOST_EXTRA = 0.3
_WEIGHTS_AT_ONCE = 2**17


class SplitWeights(NamedTuple):
    """These are int8 of [columns, quads, 4], and the extra k-steps, by vector of columns."""

    kept: Array
    vectors: Array
    quads: Array
    excess: Array  # [k-steps, 4 * lanes]


def split(weights: Array, lanes: int) -> SplitWeights | None:
    """Split int8 or int16 of [columns, quads, 4], unless too many pairs are large."""
    padded = np.zeros((-(-len(weights) // lanes), lanes, *weights.shape[1:]), weights.dtype)
    kept = padded.reshape(-1, *weights.shape[1:])[: len(weights)]
    kept[...] = weights
    parts = np.array_split(padded, min(padded.size // _WEIGHTS_AT_ONCE + 1, len(padded)))
    unsafe = np.concatenate(list(map(_unsafe_quads, parts)))
    if unsafe.mean() > _MOST_EXTRA:
        return None
    vectors, quads = np.nonzero(unsafe)
    as_items = padded.view(f"i{4 * padded.itemsize}")[..., 0]  # which are quicker to pick
    rest = np.ascontiguousarray(as_items[vectors, :, quads]).view(padded.dtype).astype(np.int16)
    part = _safe_part(rest)
    as_items[vectors, :, quads] = part.astype(padded.dtype).view(as_items.dtype)
    rounds = [(vectors[:0], quads[:0], part[:0])]
    while (left := (rest != part).any(1)).any():  # a weight of nine bits may need three rounds
        vectors, quads, rest = vectors[left], quads[left], (rest - part)[left]
        part = _safe_part(rest)
        rounds.append((vectors, quads, part))
    vectors, quads, excess = map(np.concatenate, zip(*rounds, strict=True))
    order = np.argsort(vectors, kind="stable")
    return SplitWeights(
        kept.astype(np.int8, copy=False), vectors[order], quads[order], excess[order]
    )


def _unsafe_quads(weights: Array) -> Array:
    """Return which quads could saturate, from [vectors, lanes, quads, 4] to [vectors, quads]."""
    rows = weights.reshape(*weights.shape[:2], -1)
    if weights.dtype == np.int8:
        pairs = rows.view(np.int16)  # quicker than taking every other byte
        unsafe = np.abs((pairs >> 8) + (pairs << 8 >> 8)).max(1) > 128
    else:
        is_wide = (rows.min(1) < -128) | (rows.max(1) > 127)
        unsafe = np.abs(rows[..., ::2] + rows[..., 1::2]).max(1) > 128
        unsafe |= is_wide[:, ::2] | is_wide[:, 1::2]
    return np.asarray(unsafe[:, ::2] | unsafe[:, 1::2])


def _safe_part(weights: Array) -> Array:
    """Return as much of each pair along the last axis as cannot saturate."""
    part = weights.clip(-128, 127)
    first, second = part[:, ::2], part[:, 1::2]
    second[...] = np.maximum(np.minimum(second, 128 - first), -128 - first)
    return part.astype(np.int8)

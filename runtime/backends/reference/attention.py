"""These workloads compute causal attention and append to its KV cache.

Attention takes a band of queries at a time, so a long prompt never needs its whole score matrix.
"""

import numpy as np

from ...network import Array, require
from ...network.layers.attention import Append, AppendInPlace, CausalAttention
from .registry import workload

_SCORES_AT_ONCE = 2**22


def _check_position(start: int, count: int, cached: int, room: int) -> None:
    require(
        0 <= start <= cached and start + count <= room,
        f"the position {start} does not fit the cache",
    )


@workload(Append, stored=True)
def append(
    layer: Append, new: Array, starts: Array, room: Array | None, cache: Array | None
) -> Array:
    (batch, heads, count, size), cache = new.shape, new[:, :, :0] if cache is None else cache
    result = np.zeros(
        (batch, heads, cache.shape[2] if room is None else room.item(), size), new.dtype
    )
    for item, start in enumerate(starts.tolist()):
        _check_position(start, count, cache.shape[2], result.shape[2])
        result[item, :, :start] = cache[item, :, :start]
        result[item, :, start : start + count] = new[item]
    return result


@workload(AppendInPlace, stored=True)
def append_in_place(layer: Append, new: Array, starts: Array, room: None, cache: Array) -> Array:
    for item, start in enumerate(starts.tolist()):
        _check_position(start, new.shape[2], cache.shape[2], cache.shape[2])
        cache[item, :, start : start + new.shape[2]] = new[item]
    return cache


@workload(CausalAttention)
def causal_attention(
    layer: CausalAttention,
    query: Array,
    key: Array,
    value: Array,
    lengths: Array,
    sinks: Array | None,
) -> Array:
    (_, heads, steps, _), (_, groups, room, size) = query.shape, value.shape
    result = np.zeros((*query.shape[:3], size), query.dtype)
    for item, length in enumerate(lengths.tolist()):
        require(0 <= length <= room, f"the length {length} does not fit the cache")
        band = _SCORES_AT_ONCE // max(length, 1) + 1
        for head, first in ((h, at) for h in range(heads) for at in range(0, steps, band)):
            rows = item, head, slice(first, first + band)
            seen = item, head * groups // heads, slice(length)
            scores = query[rows] @ key[seen].T * layer.scale
            positions = max(length - steps, 0) + first + np.arange(len(scores))
            sink = -np.inf if sinks is None else sinks[head]
            ages = positions[:, None] - np.arange(length)
            result[rows] = _probabilities(layer, scores, ages, sink) @ value[seen]
    return result


def _probabilities(layer: CausalAttention, scores: Array, ages: Array, sink: float) -> Array:
    """Return the softmax of the visible scores. A query that sees no key gets zeros.

    `ages` says how many positions each key lies before each query.
    """
    if layer.softcap:
        scores = np.tanh(scores / layer.softcap) * layer.softcap
    visible = (ages >= 0) & (ages < (np.inf if layer.window is None else layer.window))
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(1, keepdims=True, initial=max(sink, np.finfo(scores.dtype).min))
    powers = np.exp(scores - top)
    total = powers.sum(1, keepdims=True) + np.exp(sink - top)
    return np.asarray(powers / np.where(total == 0, 1, total))

"""These workloads compute attention over a KV cache, and append to that cache.

Attention takes a band of queries at a time, so a long prompt never needs its whole score matrix.
"""

import numpy as np

from ...network import Array, require
from ...network.layers.attention import (
    BLOCK_TOKENS,
    Append,
    CacheAttention,
    CausalAttention,
    PagedAppend,
    PagedAttention,
)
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


def _locate(positions: range, offset: int, table: Array, pool: Array) -> tuple[slice, Array, Array]:
    """Return the index in a pool of an item's positions, which gives [heads, positions, size]."""
    entries, rows = np.divmod(np.arange(positions.start, positions.stop), BLOCK_TOKENS)
    blocks = table[offset:][: -(-positions.stop // BLOCK_TOKENS)]
    fits = offset >= 0 and 0 <= positions.start <= positions.stop <= len(blocks) * BLOCK_TOKENS
    require(
        fits and np.all((blocks >= 0) & (blocks < pool.shape[1])),
        f"the length {positions.stop} does not fit the cache",
    )
    return slice(None), blocks[entries], rows


@workload(PagedAppend, stored=True)
def paged_append(
    layer: PagedAppend, pool: Array, new: Array, lengths: Array, offsets: Array, table: Array
) -> Array:
    for heads, length, offset in zip(new, lengths.tolist(), offsets.tolist(), strict=True):
        positions = range(length - new.shape[2], length)
        pool[_locate(positions, offset, table, pool)] = heads
    return pool


@workload(CausalAttention)
def causal_attention(
    layer: CausalAttention,
    query: Array,
    key: Array,
    value: Array,
    lengths: Array,
    sinks: Array | None,
) -> Array:
    result = np.zeros((*query.shape[:3], value.shape[3]), query.dtype)
    for item, length in enumerate(lengths.tolist()):
        require(0 <= length <= value.shape[2], f"the length {length} does not fit the cache")
        seen = item, slice(None), slice(length)
        result[item] = _attend(layer, query[item], key[seen], value[seen], sinks)
    return result


@workload(PagedAttention)
def paged_attention(
    layer: PagedAttention,
    query: Array,
    key: Array,
    value: Array,
    lengths: Array,
    sinks: Array | None,
    offsets: Array,
    table: Array,
    bias: Array | None,
) -> Array:
    result = np.zeros((*query.shape[:3], value.shape[3]), query.dtype)
    for item, (length, offset) in enumerate(zip(lengths.tolist(), offsets.tolist(), strict=True)):
        seen = _locate(range(length), offset, table, key)
        keys, values = key[seen], value[seen]
        result[item] = _attend(layer, query[item], keys, values, sinks, bias, layer.is_causal)
    return result


def _attend(
    layer: CacheAttention,
    query: Array,
    key: Array,
    value: Array,
    sinks: Array | None,
    bias: Array | None = None,
    is_causal: bool = True,
) -> Array:
    """Attend for one item, whose tensors are [heads, time, size]."""
    (heads, steps, _), (groups, length, size) = query.shape, value.shape
    result, band = np.zeros((heads, steps, size), query.dtype), _SCORES_AT_ONCE // (length + 1) + 1
    for head, first in ((h, at) for h in range(heads) for at in range(0, steps, band)):
        rows, group = (head, slice(first, first + band)), head * groups // heads
        scores = query[rows] @ key[group].T * layer.scale
        if layer.softcap:
            scores = np.tanh(scores / layer.softcap) * layer.softcap
        positions = max(length - steps, 0) + first + np.arange(len(scores))
        ages = (positions[:, None] if is_causal else length - 1) - np.arange(length)
        if bias is not None:
            scores = scores + bias[head].take(ages, mode="clip")
        sink = -np.inf if sinks is None else sinks[head]
        result[rows] = _probabilities(layer, scores, ages, sink) @ value[group]
    return result


def _probabilities(layer: CacheAttention, scores: Array, ages: Array, sink: float) -> Array:
    """Return the softmax of the visible scores. A query that sees no key gets zeros.

    `ages` says how many positions each key lies before each query.
    """
    visible = (ages >= 0) & (ages < (np.inf if layer.window is None else layer.window))
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(1, keepdims=True, initial=max(sink, np.finfo(scores.dtype).min))
    powers = np.exp(scores - top)
    total = powers.sum(1, keepdims=True) + np.exp(sink - top)
    return np.asarray(powers / np.where(total == 0, 1, total))

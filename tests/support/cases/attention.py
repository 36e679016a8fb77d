"""Property cases for attention, its caches and rotary embeddings."""

import numpy as np

from nncli.runtime.network import constant, ints, layers
from nncli.runtime.network.layers import Function, Op
from nncli.runtime.network.layers.attention import (
    BLOCK_TOKENS,
    Append,
    CausalAttention,
    PagedAppend,
    PagedAttention,
)
from nncli.runtime.network.layers.linear_attention import LinearAttention
from support.case_maker import CHANNELS, case


@case("float32")
def attention(m):
    queries, keys, depth, width = (m.pick(*CHANNELS[:13]) for _ in range(4))
    shared = m.pick(6, 1)
    scores = m.add(layers.MatMul(), m.view((6, queries, depth)), m.view((shared, depth, keys)))
    regrouped = m.pick(True, False)
    if regrouped:
        scores = m.add(layers.Reshape(), scores, ints([2, 3, queries, keys]))
    if mask := m.pick(None, (keys,), (queries, keys), (queries, 1), (scores.shape[-3], 1, keys)):
        scores = m.add(layers.Binary(Op.ADD), *m.pick(list, reversed)([scores, m.view(mask)]))
    weights = m.add(layers.Softmax(beta=depth**-0.5), scores)
    if regrouped:
        weights = m.add(layers.Reshape(), weights, ints([6, queries, keys]))
    return m.add(layers.MatMul(), weights, m.view((shared, keys, width)))


@case("float32")
def attention_with_steps(m):
    """Apply caps, masks of both kinds, sinks and guards, to rows that are regrouped between."""
    queries, keys, depth = (m.pick(*CHANNELS[:13]) for _ in range(3))
    q, k = m.view((2, 3 * queries, depth)), m.view((2, depth, keys))
    scores = m.add(layers.Reshape(), m.add(layers.MatMul(), q, k), ints([2, 3, queries, keys]))

    def mask_shape():
        return m.pick((keys,), (queries, keys), (queries, 1), (2, 1, 1, keys), (3, queries, keys))

    def select(x, fill):
        flags = m.given(m.rng.random(mask_shape()) < 0.6)
        return m.add(layers.Select(), flags, *m.pick(list, reversed)([x, constant(fill, x.dtype)]))

    steps = [
        lambda x: m.add(layers.Unary(Function.TANH), x),
        lambda x: m.add(layers.Binary(Op.ADD), x, m.view(mask_shape())),
        lambda x: select(x, -30),
    ]
    for _ in range(m.pick(0, 1, 2, 4)):
        scores = m.pick(*steps)(scores)
    softmax = layers.Softmax(beta=depth**-0.5)
    match m.pick("plain", "sink", "guarded", "zeroed"):
        case "sink":
            joined = m.add(layers.Concat(-1), scores, m.view((2, 3, queries, 1)))
            shares = m.add(layers.Slice(), m.add(softmax, joined), *map(ints, ([0], [-1], [3])))
        case "guarded":
            shares = m.add(softmax, select(scores, -np.inf))
            lost = m.add(layers.Unary(Function.IS_NAN), shares)
            shares = m.add(layers.Select(), lost, constant(0, shares.dtype), shares)
        case kind:
            shares = m.add(softmax, scores)
            shares = select(shares, 0) if kind == "zeroed" else shares
    shares = m.add(layers.Reshape(), shares, ints([2, 3 * queries, keys]))
    return m.add(layers.MatMul(), shares, m.view((2, keys, depth)))


@case("float32")
def attention_with_growing_batch(m):
    """The mask or the values add to the batch, which the fused kernel does not take."""
    queries, keys, depth = (m.pick(*CHANNELS[:10]) for _ in range(3))
    masks, values = m.pick((3, 1), (1, 3))
    scores = m.add(layers.MatMul(), m.view((1, queries, depth)), m.view((1, depth, keys)))
    scores = m.add(layers.Binary(Op.ADD), scores, m.view((masks, 1, keys)))
    return m.add(layers.MatMul(), m.add(layers.Softmax(), scores), m.view((values, keys, depth)))


def _times(m, a, b):
    return m.add(layers.Binary(Op.MUL), *m.pick(list, reversed)([a, b]))


@case("float32")
def rotary_pairs(m):
    """Rotate halves or neighbours as ONNX's operators do, perhaps with features that stay."""
    pairs, interleaved = m.pick(*CHANNELS[:11]), m.pick(True, False)
    x, (cos, sin) = m.view((2, 3, 5, 2 * pairs)), (m.view((5, pairs)) for _ in "cs")
    cuts = [(0, 999, 2), (1, 999, 2)] if interleaved else [(0, pairs, 1), (pairs, 999, 1)]
    a, b = (m.add(layers.Slice(), x, *map(ints, ([s], [e], [3], [by]))) for s, e, by in cuts)
    rotated = [
        m.add(layers.Binary(Op.SUB), _times(m, a, cos), _times(m, b, sin)),
        m.add(layers.Binary(Op.ADD), _times(m, a, sin), _times(m, b, cos)),
    ]
    if interleaved:
        target = m.pick([2, 3, 5, pairs, 1], [2, 3, 5 * pairs], [6, 5 * pairs])
        rotated = [m.add(layers.Reshape(), half, ints(target)) for half in rotated]
    elif m.pick(True, False):
        rotated.append(m.view((2, 3, 5, 7)))
    return m.add(layers.Concat(-1), *rotated)


def _rotate_halves(m, batch, table_batch):
    pairs = m.pick(*CHANNELS[:11])
    x = m.view((batch, 3, 5, 2 * pairs))
    cos, sin = (m.view((table_batch, 1, 5, 2 * pairs)) for _ in "cs")
    a, b = m.net.add_many(layers.Split(-1, 2), x)
    swapped = m.add(layers.Concat(-1), m.add(layers.Unary(Function.NEG), b), a)
    return m.add(layers.Binary(Op.ADD), _times(m, x, cos), _times(m, swapped, sin))


@case("float32")
def rotary_halves(m):
    """Rotate as PyTorch models spell it."""
    return _rotate_halves(m, 2, m.pick(1, 2))


@case("float32")
def rotary_with_growing_batch(m):
    return _rotate_halves(m, 1, 2)


@case("float32")
def cached_attention(m):
    batch, groups, steps = m.pick(1, 2), m.pick(1, 3), m.pick(1, 1, 2, 7, 40)
    size, cached, kind = m.pick(8, 20, 64), m.pick(0, 3, 150), m.pick(np.float32, np.float16)
    count, starts = groups * m.pick(1, 3, 5), m.rng.integers(0, cached + 1, batch)
    key, value = (
        m.net.add(
            Append(),
            m.given(m.normal((batch, groups, steps, size)).astype(kind)),
            m.given(starts),
            ints(cached + steps),
            m.given(m.normal((batch, groups, cached, size)).astype(kind)) if cached else None,
        )
        for _ in range(2)
    )
    layer = CausalAttention(size**-0.5, m.pick(0, 0, 1.5), m.pick(None, None, 1, 30))
    query, sinks = m.view((batch, count, steps, size)), m.pick(None, constant(m.normal(count)))
    return [m.net.add(layer, query, key, value, m.given(starts + steps), sinks), key]


@case("float32")
def paged_attention(m):
    """Give each token as an item, as generation does, with the sequences' blocks in any order."""
    groups, size, kind = m.pick(1, 3), m.pick(8, 20, 64), m.pick(np.float32, np.float16)
    count, lengths, offsets, blocks = groups * m.pick(1, 3), [], [], 0
    for _ in range(m.pick(1, 3)):
        cached, new = m.pick(0, 3, BLOCK_TOKENS - 1, 100), m.pick(1, 1, 2, 19)
        lengths += range(cached + 1, cached + new + 1)
        offsets += [blocks] * new
        blocks += -(-(cached + new) // BLOCK_TOKENS)
    items, table = len(lengths), m.given(m.rng.permutation(blocks + 1)[:blocks])
    lengths, offsets = m.given(np.array(lengths)), m.given(np.array(offsets))

    def appended():
        pool = m.given(m.normal((groups, blocks + 1, BLOCK_TOKENS, size)).astype(kind))
        new = m.given(m.normal((items, groups, 1, size)))
        return m.net.add(PagedAppend(), pool, new, lengths, offsets, table)

    layer = PagedAttention(size**-0.5, m.pick(0, 0, 1.5), m.pick(None, None, 30))
    query, sinks = m.view((items, count, 1, size)), m.pick(None, constant(m.normal(count)))
    bias = m.pick(None, constant(m.normal((count, 9))))
    return m.net.add(layer, query, appended(), appended(), lengths, sinks, offsets, table, bias)


@case("float32")
def linear_attention(m):
    batch, time, (key_size, size) = (
        m.pick(1, 2),
        m.pick(0, 1, 1, 5),
        m.rng.choice(CHANNELS, 2).tolist(),
    )
    queries, keys, heads = m.pick((1, 1, 1), (4, 2, 2), (2, 2, 6), (3, 1, 3))
    query, value = m.view((batch, time, queries, key_size)), m.view((batch, time, heads, size))
    key = m.given(m.normal((batch, time, keys, key_size), key_size**-0.5))
    decay, rate = (
        m.pick(None, m.given(m.rng.random((batch, time, heads, count), np.float32)))
        for count in (m.pick(1, key_size), 1)
    )
    state = m.view((batch, heads, key_size, size))
    return m.net.add_many(LinearAttention(), query, key, value, state, decay, rate)

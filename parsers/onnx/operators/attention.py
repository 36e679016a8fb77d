"""The transformer blocks that ONNX Runtime's optimizer fuses, taken apart into common layers.

Heads are [batch, heads, positions, size].
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import ml_dtypes

from ....runtime.network import INT64, Builder, Tensor, layers, require
from ....runtime.network.layers import Function, Op, Reduction
from ...unsupported import UnsupportedFormError
from ..compose import (
    add,
    binary,
    cast,
    concat,
    count_up,
    cut,
    div,
    expand,
    is_float,
    like,
    mul,
    reduce,
    reshape,
    reshape_like,
    scalar,
    shape_of,
    size_of,
    split,
    static_size,
    sub,
    swap_last,
    take,
    transpose,
    unary,
    unsqueeze,
    where,
)
from ..registry import MICROSOFT, covered, operator
from .matrix import matmul
from .qlinear import matmul_integer_to_float

_MASKED = -10000.0


def _to_heads(net: Builder, x: Tensor, heads: int) -> Tensor:
    size = div(net, size_of(net, x, 2), heads)
    return transpose(net, reshape(net, x, 0, 0, heads, size), (0, 2, 1, 3))


def _from_heads(net: Builder, x: Tensor) -> Tensor:
    width = mul(net, size_of(net, x, 1), size_of(net, x, 3))
    return reshape(net, transpose(net, x, (0, 2, 1, 3)), 0, 0, width)


def _scores(net: Builder, query: Tensor, key: Tensor, scale: float) -> Tensor:
    product = matmul(net, query, swap_last(net, key))
    return mul(net, product, scale or max(static_size(query, 3), 1) ** -0.5)


def _lowest(scores: Tensor) -> float:
    """Finite, so that a row of padding that sees no key does not turn into NaN."""
    require(is_float(scores.dtype), "it needs floats")
    return float(ml_dtypes.finfo(scores.dtype).min)


def _visible_keys(net: Builder, mask: Tensor, key: Tensor) -> Tensor:
    """The mask is flags for each key, or each sequence's end and then perhaps its start."""
    if mask.rank > 1:
        covered(mask.rank < 4, "a mask of rank 4")
        return unsqueeze(net, binary(net, Op.GREATER, mask, 0), *range(1, 5 - mask.rank))
    bounds = reshape(net, cast(net, mask, INT64), -1, size_of(net, key, 0), 1, 1, 1)
    places = count_up(net, size_of(net, key, 2))
    starts = reduce(net, Reduction.SUM, cut(net, bounds, 0, 1, 2), [0], keep=False)
    before_end = binary(net, Op.LESS, places, take(net, bounds, 0))
    return binary(net, Op.AND, before_end, binary(net, Op.GREATER_EQUAL, places, starts))


def _attend(
    net: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
) -> Tensor:
    # Before the scores, since a part of it on another backend would stand between the products.
    penalty = mask and where(net, _visible_keys(net, mask, key), like(query, 0), mask_filter_value)
    scores = add(net, add(net, _scores(net, query, key, scale), bias), penalty)
    if unidirectional:
        places = count_up(net, size_of(net, key, 2))
        past = sub(net, size_of(net, key, 2), size_of(net, query, 2))
        own = unsqueeze(net, add(net, count_up(net, size_of(net, query, 2)), past), 1)
        scores = where(net, binary(net, Op.LESS_EQUAL, places, own), scores, -inf)
    return _from_heads(net, matmul(net, net.add(layers.Softmax(), scores), value))


def _self_attention(
    net: Builder,
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    outputs: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Tensor]:
    covered(not do_rotary and not past_present_share_buffer, "rotation or a shared cache here")
    require(len(qkv_hidden_sizes) in (0, 3), "it needs three hidden sizes")
    parts = split(net, projected, 2, qkv_hidden_sizes or 3)
    query, key, value = (_to_heads(net, part, num_heads) for part in parts)
    if past is not None:
        key = concat(net, [take(net, past, 0), key], 2)
        value = concat(net, [take(net, past, 1), value], 2)
    result = _attend(net, query, key, value, mask, bias, **options)
    if outputs < 2:
        return [result]
    return [result, concat(net, [unsqueeze(net, key, 0), unsqueeze(net, value, 0)])]


@operator(
    MICROSOFT + "Attention",
    shares=(
        _self_attention,
        _attend,
    ),
)
def attention(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Tensor]:
    projected = add(net, matmul(net, x, weights), bias)
    return _self_attention(net, projected, mask, past, score_bias, outputs=outputs, **attributes)


@operator(
    MICROSOFT + "QAttention",
    shares=(
        _self_attention,
        _attend,
    ),
)
def quantized_attention(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> list[Tensor]:
    quantization = (x_scale, weight_scale, x_zero, weight_zero)
    projected = matmul_integer_to_float(net, x, weights, *quantization, bias)
    return _self_attention(net, projected, mask, past, None, outputs=outputs, **attributes)


@operator(MICROSOFT + "MultiHeadAttention", shares=(_attend,))
def multi_head_attention(
    net: Builder,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Tensor]:
    if key is None or value is None:
        raise UnsupportedFormError("nncli does not cover keys and values packed into one tensor")

    def heads(x: Tensor, start: int) -> Tensor:
        if x.rank == 4:  # a cache of cross attention, whose bias is in it already
            return x
        share = bias and cut(net, bias, 0, start, start + static_size(x, 2))
        return _to_heads(net, add(net, x, share), num_heads)

    width = static_size(query, 2)
    query, key, value = heads(query, 0), heads(key, width), heads(value, 2 * width)
    if past_key is not None and past_value is not None:
        key, value = concat(net, [past_key, key], 2), concat(net, [past_value, value], 2)
    return [_attend(net, query, key, value, mask, score_bias, **options), key, value]


def _rotated(
    net: Builder, x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Turns pairs of each head's first features by the angles of `places` [batch, positions]."""
    pairs, size = static_size(cosines, 1), static_size(x, 3)
    require(2 * pairs <= size, "the tables of angles are wider than a head")
    cos, sin = (unsqueeze(net, take(net, table, places), 1) for table in (cosines, sines))
    if interleaved:
        a, b = (cut(net, x, 3, start, 2 * pairs, 2) for start in (0, 1))
    else:
        a, b = (cut(net, x, 3, start, start + pairs) for start in (0, pairs))
    turned = [
        sub(net, mul(net, a, cos), mul(net, b, sin)),
        add(net, mul(net, a, sin), mul(net, b, cos)),
    ]
    if interleaved:
        woven = concat(net, [unsqueeze(net, half, 4) for half in turned], 4)
        turned = [reshape(net, woven, 0, 0, 0, 2 * pairs)]
    untouched = [cut(net, x, 3, 2 * pairs)] if 2 * pairs < size else []
    return concat(net, turned + untouched, 3)


@operator(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    net: Builder,
    x: Tensor,
    places: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    covered(scale == 1 and not is_packed_batching, "a scale or packed batches")
    if rotary_embedding_dim:
        cosines, sines = (cut(net, t, 1, 0, rotary_embedding_dim // 2) for t in (cosines, sines))
    heads = x
    if x.rank == 3:
        require(static_size(cosines, 1), "the tables of angles are empty")
        heads = _to_heads(net, x, num_heads or static_size(x, 2) // (2 * static_size(cosines, 1)))
    if places.rank < 2:  # only the first position is given
        places = unsqueeze(net, add(net, count_up(net, size_of(net, heads, 2)), places), 0)
    turned = _rotated(net, heads, places, cosines, sines, interleaved)
    return _from_heads(net, turned) if x.rank == 3 else turned


def _appended(
    net: Builder, cache: Tensor | None, new: Tensor, starts: Tensor, places: Tensor
) -> Tensor:
    """Each sequence's cache up to its own start, then the new positions, then zeros."""
    offsets = sub(net, places, starts)
    sources, joined = offsets, new
    if cache is not None:
        behind = add(net, offsets, size_of(net, cache, 2))
        sources = where(net, binary(net, Op.LESS, offsets, 0), places, behind)
        joined = concat(net, [cache, new], 2)
    filled = binary(net, Op.LESS, offsets, size_of(net, new, 2))
    picked = net.add(layers.Gather(2, batch_dims=1), joined, where(net, filled, sources, 0))
    return where(net, unsqueeze(net, filled, 1, 3), picked, 0)


@operator(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    net: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    given_places: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Tensor]:
    """Each sequence has its own length, and is padded at the end."""
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = split(net, _to_heads(net, query, sum(counts)), 1, counts)
    else:
        query = _to_heads(net, query, num_heads)
        key, value = _to_heads(net, key, kv_num_heads), _to_heads(net, value, kv_num_heads)
    steps, total = size_of(net, query, 2), cast(net, scalar(net, total), INT64)
    lengths = add(net, reshape(net, cast(net, last_places, INT64), -1, 1), 1)
    starts = binary(net, Op.MAX, sub(net, lengths, steps), 0)
    own = add(net, starts, count_up(net, steps))
    if do_rotary and cosines is not None and sines is not None:
        angles = (given_places or own, cosines, sines, rotary_interleaved)
        query, key = _rotated(net, query, *angles), _rotated(net, key, *angles)
    room = binary(net, Op.MAX, total, size_of(net, past_key, 2)) if past_key else total
    places = count_up(net, room)
    key = _appended(net, past_key, key, starts, places)
    value = _appended(net, past_value, value, starts, places)

    # The query heads that share a key head become rows of one matrix.
    size = static_size(query, 3)
    scores = _scores(net, reshape(net, query, 0, kv_num_heads, -1, size), key, scale)
    scores = reshape(net, scores, 0, num_heads, steps, 0)
    if softcap:
        scores = mul(net, unary(net, Function.TANH, div(net, scores, softcap)), softcap)
    if score_bias is not None:
        known = binary(net, Op.MIN, places, sub(net, total, 1))
        scores = add(net, scores, take(net, score_bias, known, 3))
    ages = sub(net, unsqueeze(net, own, 1, 3), places)
    written = unsqueeze(net, binary(net, Op.LESS, places, lengths), 1, 2)
    visible = binary(net, Op.AND, binary(net, Op.GREATER_EQUAL, ages, 0), written)
    if local_window_size >= 0:
        visible = binary(net, Op.AND, visible, binary(net, Op.LESS, ages, local_window_size))
    scores = where(net, visible, scores, _lowest(scores))
    if sinks is not None or smooth_softmax == 1:
        sink = unsqueeze(net, sinks, 1, 2) if sinks else like(scores, 0)
        column = expand(net, sink, cut(net, shape_of(net, query), 0, 0, 3), 1)
        shares = cut(net, net.add(layers.Softmax(), concat(net, [scores, column], 3)), 3, 0, -1)
    else:
        shares = net.add(layers.Softmax(), scores)
    mixed = matmul(net, reshape(net, shares, 0, kv_num_heads, -1, 0), value)
    return [_from_heads(net, reshape_like(net, mixed, query)), key, value]

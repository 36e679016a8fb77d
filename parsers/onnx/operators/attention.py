"""The transformer blocks that ONNX Runtime's optimizer fuses, taken apart into common layers.

Heads are [batch, heads, positions, size].
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import ml_dtypes

from ....runtime.network import INT64, Builder, LayerError, Tensor, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Op, Reduction
from ....runtime.network.types import is_float
from ...unsupported import UnsupportedFormError
from ..registry import MICROSOFT, covered, operator
from .matrix import matmul
from .qlinear import matmul_integer_to_float

_MASKED = -10000.0


def _to_heads(net: Builder, x: Tensor, heads: int) -> Tensor:
    size = net.divide(net.size_of(x, 2), heads)
    return net.transpose(net.reshape(x, 0, 0, heads, size), (0, 2, 1, 3))


def _from_heads(net: Builder, x: Tensor) -> Tensor:
    width = net.times(net.size_of(x, 1), net.size_of(x, 3))
    return net.reshape(net.transpose(x, (0, 2, 1, 3)), 0, 0, width)


def _scores(net: Builder, query: Tensor, key: Tensor, scale: float) -> Tensor:
    product = matmul(net, query, net.swap_last(key))
    return net.times(product, scale or max(query.static_size(3), 1) ** -0.5)


def _lowest(scores: Tensor) -> float:
    """Finite, so that a row of padding that sees no key does not turn into NaN."""
    require(is_float(scores.dtype), "it needs floats")
    return float(ml_dtypes.finfo(scores.dtype).min)


def _visible_keys(net: Builder, mask: Tensor, key: Tensor) -> Tensor:
    """The mask is flags for each key, or each sequence's end and then perhaps its start."""
    if mask.rank > 1:
        covered(mask.rank < 4, "a mask of rank 4")
        return net.unsqueeze(net.binary(Op.GREATER, mask, 0), *range(1, 5 - mask.rank))
    bounds = net.reshape(net.cast(mask, INT64), -1, net.size_of(key, 0), 1, 1, 1)
    places = net.count_up(net.size_of(key, 2))
    starts = net.reduce(Reduction.SUM, net.cut(bounds, 0, 1, 2), [0], keep=False)
    before_end = net.binary(Op.LESS, places, net.take(bounds, 0))
    return net.binary(Op.AND, before_end, net.binary(Op.GREATER_EQUAL, places, starts))


def _attend(
    net: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Tensor | None = None,
    *,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
) -> Tensor:
    # Before the scores, since a part of it on another backend would stand between the products.
    penalty = mask and net.where(_visible_keys(net, mask, key), like(query, 0), mask_filter_value)
    scores = net.plus(net.plus(_scores(net, query, key, scale), bias), penalty)
    if unidirectional:
        places = net.count_up(net.size_of(key, 2))
        steps = net.size_of(query, 2)
        own = net.count_up(steps)
        # As in ONNX Runtime, the last query sees every key, however many of them are new.
        is_last = net.binary(Op.EQUAL, own, net.minus(steps, 1))
        own = net.plus(own, past and net.size_of(past, -2))
        own = net.unsqueeze(net.where(is_last, net.size_of(key, 2), own), 1)
        scores = net.where(net.binary(Op.LESS_EQUAL, places, own), scores, -inf)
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
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Tensor]:
    covered(not do_rotary and not past_present_share_buffer, "rotation or a shared cache here")
    require(len(qkv_hidden_sizes) in (0, 3), "it needs three hidden sizes")
    parts = net.split(projected, 2, qkv_hidden_sizes or 3)
    query, key, value = (_to_heads(net, part, num_heads) for part in parts)
    if past is not None:
        key = net.concat([net.take(past, 0), key], 2)
        value = net.concat([net.take(past, 1), value], 2)
    result = _attend(net, query, key, value, mask, bias, past, **options)
    if outputs < 2:
        return [result]
    return [result, net.concat([net.unsqueeze(key, 0), net.unsqueeze(value, 0)])]


# The rotation itself is refused.
@operator(
    MICROSOFT + "Attention", shares=(_self_attention, _attend), ignores=("rotary_embedding_dim",)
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
    projected = net.plus(matmul(net, x, weights), bias)
    return _self_attention(net, projected, mask, past, score_bias, outputs=outputs, **attributes)


@operator(MICROSOFT + "QAttention", shares=(_self_attention, _attend))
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
        share = bias and net.cut(bias, 0, start, start + x.static_size(2))
        return _to_heads(net, net.plus(x, share), num_heads)

    width = query.static_size(2)
    query, key, value = heads(query, 0), heads(key, width), heads(value, 2 * width)
    if past_key is not None and past_value is not None:
        key, value = net.concat([past_key, key], 2), net.concat([past_value, value], 2)
    past = past_value and past_key
    return [_attend(net, query, key, value, mask, score_bias, past, **options), key, value]


def _rotated(
    net: Builder, x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Turns pairs of each head's first features by the angles of `places` [batch, positions]."""
    pairs, size = cosines.static_size(1), x.static_size(3)
    require(2 * pairs <= size, "the tables of angles are wider than a head")
    cos, sin = (net.unsqueeze(net.take(table, places), 1) for table in (cosines, sines))
    if interleaved:
        a, b = (net.cut(x, 3, start, 2 * pairs, 2) for start in (0, 1))
    else:
        a, b = (net.cut(x, 3, start, start + pairs) for start in (0, pairs))
    turned = [
        net.minus(net.times(a, cos), net.times(b, sin)),
        net.plus(net.times(a, sin), net.times(b, cos)),
    ]
    if interleaved:
        woven = net.concat([net.unsqueeze(half, 4) for half in turned], 4)
        turned = [net.reshape(woven, 0, 0, 0, 2 * pairs)]
    untouched = [net.cut(x, 3, 2 * pairs)] if 2 * pairs < size else []
    return net.concat(turned + untouched, 3)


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
        cosines, sines = (net.cut(t, 1, 0, rotary_embedding_dim // 2) for t in (cosines, sines))
    heads = x
    if x.rank == 3:
        require(cosines.static_size(1), "the tables of angles are empty")
        heads = _to_heads(net, x, num_heads or x.static_size(2) // (2 * cosines.static_size(1)))
    if places.rank < 2:  # only the first position is given
        places = net.unsqueeze(net.plus(net.count_up(net.size_of(heads, 2)), places), 0)
    turned = _rotated(net, heads, places, cosines, sines, interleaved)
    return _from_heads(net, turned) if x.rank == 3 else turned


def _appended(
    net: Builder, cache: Tensor | None, new: Tensor, starts: Tensor, places: Tensor
) -> Tensor:
    """Each sequence's cache up to its own start, then the new positions, then zeros."""
    offsets = net.minus(places, starts)
    sources, joined = offsets, new
    if cache is not None:
        behind = net.plus(offsets, net.size_of(cache, 2))
        sources = net.where(net.binary(Op.LESS, offsets, 0), places, behind)
        joined = net.concat([cache, new], 2)
    filled = net.binary(Op.LESS, offsets, net.size_of(new, 2))
    picked = net.add(layers.Gather(2, batch_dims=1), joined, net.where(filled, sources, 0))
    return net.where(net.unsqueeze(filled, 1, 3), picked, 0)


def _rotation_places(net: Builder, given: Tensor, steps: Tensor, total: Tensor) -> Tensor:
    """A first prompt counts up from the first of the given positions."""
    given = net.cast(given, INT64)
    counted = net.plus(net.count_up(steps), net.take(net.reshape(given, -1), 0))
    return net.where(net.binary(Op.EQUAL, total, steps), counted, given)


# These go with quantized caches and with norms, whose inputs are refused.
_IDLE = "k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon", "kv_cache_bit_width"


@operator(MICROSOFT + "GroupQueryAttention", ignores=_IDLE)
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
    causal: int = 1,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    sliding_window_cache: int = 0,
) -> list[Tensor]:
    """Each sequence has its own length, and is padded at the end.

    A layer that shares another's cache has no new keys and values.
    """
    covered(k_quant_type == v_quant_type == "NONE", "a quantized cache")
    covered(not sliding_window_cache, "a cache that holds only the window")
    require(causal or local_window_size < 0, "a window needs a causal mask")
    require(qk_output in (0, 1, 2), "its qk_output must be 0, 1 or 2")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = net.split(_to_heads(net, query, sum(counts)), 1, counts)
    else:
        query = _to_heads(net, query, num_heads)
        key, value = _to_heads(net, key, kv_num_heads), _to_heads(net, value, kv_num_heads)
    steps, total = net.size_of(query, 2), net.cast(net.scalar(total), INT64)
    lengths = net.plus(net.reshape(net.cast(last_places, INT64), -1, 1), 1)
    starts = net.binary(Op.MAX, net.minus(lengths, steps), 0)
    own = net.plus(starts, net.count_up(steps))
    has_own_length = key.shape[2] != query.shape[2]
    new = net.size_of(key, 2)
    if do_rotary:
        if cosines is None or sines is None:
            raise LayerError("its rotation needs cosines and sines")
        turns = _rotation_places(net, given_places, steps, total) if given_places else own
        query = _rotated(net, query, turns, cosines, sines, rotary_interleaved)
        turns = net.cut(turns, 1, 0, new) if has_own_length else turns
        key = _rotated(net, key, turns, cosines, sines, rotary_interleaved)
    room = net.binary(Op.MAX, total, net.size_of(past_key, 2)) if past_key else total
    places = net.count_up(room)
    ends = net.binary(Op.MAX, net.minus(lengths, new), 0) if has_own_length else starts
    key = _appended(net, past_key, key, ends, places)
    value = _appended(net, past_value, value, ends, places)

    # The query heads that share a key head become rows of one matrix.
    size = query.static_size(3)
    scores = _scores(net, net.reshape(query, 0, kv_num_heads, -1, size), key, scale)
    scores = net.reshape(scores, 0, num_heads, steps, 0)
    if softcap:
        scores = net.times(net.unary(Function.TANH, net.divide(scores, softcap)), softcap)
    if score_bias is not None:
        known = net.binary(Op.MIN, places, net.minus(total, 1))
        scores = net.plus(scores, net.take(score_bias, known, 3))
    ages = net.minus(net.unsqueeze(own, 1, 3), places)
    written = net.unsqueeze(net.binary(Op.LESS, places, lengths), 1, 2)
    visible = (
        net.binary(Op.AND, net.binary(Op.GREATER_EQUAL, ages, 0), written) if causal else written
    )
    if local_window_size >= 0:
        visible = net.binary(Op.AND, visible, net.binary(Op.LESS, ages, local_window_size))
    shown = net.where(visible, scores, 0) if qk_output == 1 else None
    scores = net.where(visible, scores, _lowest(scores))
    if sinks is not None or smooth_softmax == 1:
        sink = net.unsqueeze(sinks, 1, 2) if sinks else like(scores, 0)
        column = net.expand(sink, net.cut(net.shape_of(query), 0, 0, 3), 1)
        shares = net.cut(net.add(layers.Softmax(), net.concat([scores, column], 3)), 3, 0, -1)
    else:
        shares = net.add(layers.Softmax(), scores)
    mixed = matmul(net, net.reshape(shares, 0, kv_num_heads, -1, 0), value)
    results = [_from_heads(net, net.reshape_like(mixed, query)), key, value]
    return [*results, net.cut(shown or shares, 3, 0, total)] if qk_output else results

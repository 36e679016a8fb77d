"""GroupQueryAttention: a decoder's attention, with its rotation and its cache."""

from typing import NamedTuple

import ml_dtypes

from ....runtime.network import INT64, Builder, LayerError, Tensor, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Op
from ....runtime.network.layers.attention import Append, CausalAttention
from ....runtime.network.types import is_float
from ..registry import MICROSOFT, covered, operator
from .attention import from_heads, rotated, scores_of, to_heads
from .matrix import matmul


def _starts(net: Builder, lengths: Tensor, heads: Tensor) -> Tensor:
    return net.binary(Op.MAX, net.minus(lengths, net.size_of(heads, 2)), 0)


def _places(net: Builder, lengths: Tensor, heads: Tensor) -> Tensor:
    """[batch, time]"""
    return net.plus(
        net.unsqueeze(_starts(net, lengths, heads), 1), net.count_up(net.size_of(heads, 2))
    )


def _rotation_places(net: Builder, given: Tensor, steps: Tensor, total: Tensor) -> Tensor:
    """A first prompt counts up from the first of the given positions."""
    given = net.cast(given, INT64)
    counted = net.plus(net.count_up(steps), net.take(net.reshape(given, -1), 0))
    return net.where(net.binary(Op.EQUAL, total, steps), counted, given)


class _Window(NamedTuple):
    """A cache that holds the latest positions from its start, and drops several at once."""

    net: Builder
    room: Tensor
    size: int

    def held(self, lengths: Tensor) -> Tensor:
        net = self.net
        dropped = net.binary(Op.MAX, net.minus(self.room, self.size - 1), 1)
        spare = net.binary(
            Op.MIN, net.minus(net.expand(self.room, net.shape_of(lengths)), lengths), 0
        )
        return net.plus(lengths, net.times(net.binary(Op.FLOOR_DIV, spare, dropped), dropped))

    def kept(self, joined: Tensor, ends: Tensor, lengths: Tensor) -> Tensor:
        net = self.net
        firsts = net.unsqueeze(net.minus(ends, self.held(lengths)), 1)
        last = net.minus(net.size_of(joined, 2), 1)
        places = net.binary(Op.MIN, net.plus(firsts, net.count_up(self.room)), last)
        return net.add(layers.Gather(2, batch_dims=1), joined, places)


def _spelled_out(
    net: Builder,
    layer: CausalAttention,
    heads: tuple[Tensor, Tensor, Tensor],
    lengths: Tensor,
    sinks: Tensor | None,
    bias: Tensor | None,
    causal: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """For the rarer forms. With the result come the visible scores, and their softmax."""
    query, key, value = map(net.widened, heads)
    count, groups, size = query.static_size(1), key.static_size(1), query.static_size(3)
    places = net.count_up(net.size_of(key, 2))
    # The query heads that share a key head become rows of one matrix.
    scores = scores_of(net, net.reshape(query, 0, groups, -1, size), key, layer.scale)
    scores = net.reshape(scores, 0, count, net.size_of(query, 2), 0)
    if cap := layer.softcap:
        scores = net.times(net.unary(Function.TANH, net.divide(scores, cap)), cap)
    if bias is not None:
        known = net.binary(Op.MIN, places, net.minus(net.size_of(bias, 3), 1))
        scores = net.plus(scores, net.take(net.widened(bias), known, 3))
    ages = net.minus(net.unsqueeze(_places(net, lengths, query), 1, 3), places)
    visible = net.binary(Op.LESS, places, net.unsqueeze(lengths, 1, 2, 3))
    if causal:
        visible = net.binary(Op.AND, net.binary(Op.GREATER_EQUAL, ages, 0), visible)
    if layer.window is not None:
        visible = net.binary(Op.AND, visible, net.binary(Op.LESS, ages, layer.window))
    # Finite, so that a row of padding that sees no key does not turn into NaN.
    masked = net.where(visible, scores, float(ml_dtypes.finfo(scores.dtype).min))
    if sinks:
        column = net.expand(net.unsqueeze(sinks, 1, 2), net.cut(net.shape_of(query), 0, 0, 3), 1)
        shares = net.cut(net.add(layers.Softmax(), net.concat([masked, column], 3)), 3, 0, -1)
    else:
        shares = net.add(layers.Softmax(), masked)
    mixed = matmul(net, net.reshape(shares, 0, groups, -1, 0), value)
    return net.reshape_like(mixed, query), net.where(visible, scores, 0), shares


# The width goes with a quantized cache, which is refused.
@operator(MICROSOFT + "GroupQueryAttention", ignores=("kv_cache_bit_width",))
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
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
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
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> list[Tensor]:
    """Each sequence has its own length, and is padded at the end.

    A layer that shares another's cache has no new keys and values.
    """
    covered(
        k_quant_type == v_quant_type == "NONE" and not (key_scale or value_scale),
        "a quantized cache",
    )
    require(causal or local_window_size < 0, "a window needs a causal mask")
    require(qk_output in (0, 1, 2), "its qk_output must be 0, 1 or 2")
    require(is_float(dtype := query.dtype), "it needs floats")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = net.split(to_heads(net, net.widened(query), sum(counts)), 1, counts)
    else:
        query = to_heads(net, net.widened(query), num_heads)
        key, value = (to_heads(net, net.widened(x), kv_num_heads) for x in (key, value))

    def normalized(x: Tensor, weights: Tensor | None, epsilon: float) -> Tensor:
        layer = layers.Normalize((-1,), epsilon or qk_norm_epsilon, center=False)
        return net.add(layer, x, net.widened(weights)) if weights else x

    query, key = (
        normalized(query, query_norm, q_norm_epsilon),
        normalized(key, key_norm, k_norm_epsilon),
    )
    steps, total = net.size_of(query, 2), net.cast(net.scalar(total), INT64)
    lengths = net.plus(net.reshape(net.cast(last_places, INT64), -1), 1)
    has_own_length = key.shape[2] != query.shape[2]
    if do_rotary:
        if cosines is None or sines is None:
            raise LayerError("its rotation needs cosines and sines")
        turns = (
            _rotation_places(net, given_places, steps, total)
            if given_places
            else _places(net, lengths, query)
        )
        query = rotated(net, query, turns, cosines, sines, rotary_interleaved)
        turns = net.cut(turns, 1, 0, net.size_of(key, 2)) if has_own_length else turns
        key = rotated(net, key, turns, cosines, sines, rotary_interleaved)
    starts, ends, window = _starts(net, lengths, key if has_own_length else query), lengths, None
    room = net.binary(Op.MAX, total, net.size_of(past_key, 2)) if past_key else total
    if sliding_window_cache:
        covered(not (score_bias or qk_output), "a bias or scores with a cache of one window")
        if past_key is None or local_window_size < 1:
            raise LayerError("it needs a window, and a cache")
        window = _Window(net, net.size_of(past_key, 2), local_window_size)
        starts = window.held(starts)
        ends, room = (net.plus(x, net.size_of(key, 2)) for x in (starts, window.room))
    key, value = (
        net.add(Append(window.size if window else 0), net.narrowed(new, dtype), starts, room, cache)
        for new, cache in ((key, past_key), (value, past_value))
    )
    scale = scale or max(query.static_size(3), 1) ** -0.5
    layer = CausalAttention(scale, softcap, local_window_size if local_window_size >= 0 else None)
    if sinks or smooth_softmax == 1:
        sinks = net.widened(sinks) if sinks else net.expand(like(query, 0), num_heads)
    if causal and not (score_bias or qk_output):
        mixed, scores = net.add(layer, query, key, value, ends, sinks), []
    else:
        mixed, *shown = _spelled_out(
            net, layer, (query, key, value), ends, sinks, score_bias, causal
        )
        scores = [net.narrowed(net.cut(shown[qk_output - 1], 3, 0, total), dtype)] * bool(qk_output)
    caches = [window.kept(x, ends, lengths) if window else x for x in (key, value)]
    return [net.narrowed(from_heads(net, mixed), dtype), *caches, *scores]

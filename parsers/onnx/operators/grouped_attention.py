"""Converts GroupQueryAttention: a decoder's attention, with its rotary embedding and KV cache.

The usual form becomes an Append for each cache and one CausalAttention, which reads the sequences'
lengths as data. Forms with a bias, with the scores as an output, or without a causal mask are
spelled out in common layers.
"""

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
    """Return the position of each sequence's first new token."""
    return net.binary(Op.MAX, net.minus(lengths, net.size_of(heads, 2)), 0)


def _positions(net: Builder, lengths: Tensor, heads: Tensor) -> Tensor:
    """Return the position of each new token, as [batch, time]."""
    return net.plus(
        net.unsqueeze(_starts(net, lengths, heads), 1), net.count_up(net.size_of(heads, 2))
    )


def _rotary_positions(net: Builder, given: Tensor, steps: Tensor, total: Tensor) -> Tensor:
    """Return the positions to rotate by. A first prompt counts up from the first given one."""
    given = net.cast(given, INT64)
    counted = net.plus(net.count_up(steps), net.take(net.reshape(given, -1), 0))
    return net.where(net.binary(Op.EQUAL, total, steps), counted, given)


class _SlidingWindow(NamedTuple):
    """A sliding window is a KV cache that holds only the latest positions, from its start.

    When it is full, it drops several positions at once.
    """

    net: Builder
    room: Tensor
    size: int

    def filled(self, lengths: Tensor) -> Tensor:
        """Return how many positions the cache holds for sequences of these lengths."""
        net = self.net
        dropped = net.binary(Op.MAX, net.minus(self.room, self.size - 1), 1)
        spare = net.binary(
            Op.MIN, net.minus(net.expand(self.room, net.shape_of(lengths)), lengths), 0
        )
        return net.plus(lengths, net.times(net.binary(Op.FLOOR_DIV, spare, dropped), dropped))

    def kept(self, joined: Tensor, ends: Tensor, lengths: Tensor) -> Tensor:
        """Return the part of the joined old and new positions that stays in the cache."""
        net = self.net
        firsts = net.unsqueeze(net.minus(ends, self.filled(lengths)), 1)
        last = net.minus(net.size_of(joined, 2), 1)
        indices = net.binary(Op.MIN, net.plus(firsts, net.count_up(self.room)), last)
        return net.add(layers.Gather(2, batch_dims=1), joined, indices)


def _spelled_out(
    net: Builder,
    layer: CausalAttention,
    heads: tuple[Tensor, Tensor, Tensor],
    lengths: Tensor,
    sinks: Tensor | None,
    bias: Tensor | None,
    causal: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Add attention as common layers, and return its result, the scores and their softmax."""
    query, key, value = map(net.widened, heads)
    count, groups, size = query.static_size(1), key.static_size(1), query.static_size(3)
    key_positions = net.count_up(net.size_of(key, 2))
    # The query heads that share a key head become rows of one matrix.
    scores = scores_of(net, net.reshape(query, 0, groups, -1, size), key, layer.scale)
    scores = net.reshape(scores, 0, count, net.size_of(query, 2), 0)
    if cap := layer.softcap:
        scores = net.times(net.unary(Function.TANH, net.divide(scores, cap)), cap)
    if bias is not None:
        known = net.binary(Op.MIN, key_positions, net.minus(net.size_of(bias, 3), 1))
        scores = net.plus(scores, net.take(net.widened(bias), known, 3))
    ages = net.minus(net.unsqueeze(_positions(net, lengths, query), 1, 3), key_positions)
    visible = net.binary(Op.LESS, key_positions, net.unsqueeze(lengths, 1, 2, 3))
    if causal:
        visible = net.binary(Op.AND, net.binary(Op.GREATER_EQUAL, ages, 0), visible)
    if layer.window is not None:
        visible = net.binary(Op.AND, visible, net.binary(Op.LESS, ages, layer.window))
    # The fill is finite, so that a row of padding that sees no key does not become NaN.
    masked = net.where(visible, scores, float(ml_dtypes.finfo(scores.dtype).min))
    if sinks:
        column = net.expand(net.unsqueeze(sinks, 1, 2), net.cut(net.shape_of(query), 0, 0, 3), 1)
        probabilities = net.cut(
            net.add(layers.Softmax(), net.concat([masked, column], 3)), 3, 0, -1
        )
    else:
        probabilities = net.add(layers.Softmax(), masked)
    mixed = matmul(net, net.reshape(probabilities, 0, groups, -1, 0), value)
    return net.reshape_like(mixed, query), net.where(visible, scores, 0), probabilities


# The bit width goes with a quantized cache, which is refused.
@operator(MICROSOFT + "GroupQueryAttention", ignores=("kv_cache_bit_width",))
def group_query_attention(
    net: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    given_positions: Tensor | None = None,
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
    """Convert attention over sequences that each have their own length, and padding at the end.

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
    lengths = net.plus(net.reshape(net.cast(last_positions, INT64), -1), 1)
    has_own_length = key.shape[2] != query.shape[2]
    if do_rotary:
        if cosines is None or sines is None:
            raise LayerError("its rotation needs cosines and sines")
        positions = (
            _rotary_positions(net, given_positions, steps, total)
            if given_positions
            else _positions(net, lengths, query)
        )
        query = rotated(net, query, positions, cosines, sines, rotary_interleaved)
        positions = net.cut(positions, 1, 0, net.size_of(key, 2)) if has_own_length else positions
        key = rotated(net, key, positions, cosines, sines, rotary_interleaved)
    starts, ends, window = _starts(net, lengths, key if has_own_length else query), lengths, None
    room = net.binary(Op.MAX, total, net.size_of(past_key, 2)) if past_key else total
    if sliding_window_cache:
        covered(not (score_bias or qk_output), "a bias or scores with a cache of one window")
        if past_key is None or local_window_size < 1:
            raise LayerError("it needs a window, and a cache")
        window = _SlidingWindow(net, net.size_of(past_key, 2), local_window_size)
        starts = window.filled(starts)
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

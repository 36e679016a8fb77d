"""The transformer blocks that ONNX Runtime's optimizer fuses, taken apart into common layers.

Heads are [batch, heads, positions, size].
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from ....runtime.network import INT64, Builder, Tensor, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Op, Reduction
from ....runtime.network.layers.attention import Append
from ...unsupported import UnsupportedFormError
from ..registry import MICROSOFT, covered, operator
from .matrix import matmul
from .qlinear import matmul_integer_to_float

_MASKED = -10000.0


def to_heads(net: Builder, x: Tensor, heads: int) -> Tensor:
    size = net.divide(net.size_of(x, 2), heads)
    return net.transpose(net.reshape(x, 0, 0, heads, size), (0, 2, 1, 3))


def from_heads(net: Builder, x: Tensor) -> Tensor:
    width = net.times(net.size_of(x, 1), net.size_of(x, 3))
    return net.reshape(net.transpose(x, (0, 2, 1, 3)), 0, 0, width)


def scores_of(net: Builder, query: Tensor, key: Tensor, scale: float) -> Tensor:
    product = matmul(net, query, net.swap_last(key))
    return net.times(product, scale or max(query.static_size(3), 1) ** -0.5)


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
    scores = net.plus(net.plus(scores_of(net, query, key, scale), bias), penalty)
    if unidirectional:
        places = net.count_up(net.size_of(key, 2))
        steps = net.size_of(query, 2)
        own = net.count_up(steps)
        # As in ONNX Runtime, the last query sees every key, however many of them are new.
        is_last = net.binary(Op.EQUAL, own, net.minus(steps, 1))
        own = net.plus(own, past and net.size_of(past, -2))
        own = net.unsqueeze(net.where(is_last, net.size_of(key, 2), own), 1)
        scores = net.where(net.binary(Op.LESS_EQUAL, places, own), scores, -inf)
    return from_heads(net, matmul(net, net.add(layers.Softmax(), scores), value))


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
    query, key, value = (to_heads(net, part, num_heads) for part in parts)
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
    used: Tensor | None = None,
    beams: Tensor | None = None,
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
        return to_heads(net, net.plus(x, share), num_heads)

    width = query.static_size(2)
    query, key, value = heads(query, 0), heads(key, width), heads(value, 2 * width)
    if used and past_key and past_value:  # caches of a fixed size, of which so much is in use
        covered(not beams or beams.static_size(1) == 1, "a cache that several beams share")
        used = net.cast(net.scalar(used), INT64)
        starts, end = net.expand(used, net.size_of(key, 0)), net.plus(used, net.size_of(key, 2))
        pairs = (key, past_key), (value, past_value)
        caches = [net.add(Append(), new, starts, net.size_of(old, 2), old) for new, old in pairs]
        seen, past = [net.cut(cache, 2, 0, end) for cache in caches], net.cut(past_key, 2, 0, used)
        return [_attend(net, query, seen[0], seen[1], mask, score_bias, past, **options), *caches]
    covered(not used and not beams, "a used length or beams without a cache")
    if past_key is not None and past_value is not None:
        key, value = net.concat([past_key, key], 2), net.concat([past_value, value], 2)
    earlier = past_value and past_key
    return [_attend(net, query, key, value, mask, score_bias, earlier, **options), key, value]


def rotated(
    net: Builder, x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Turns pairs of each head's first features by the angles of `places` [batch, positions]."""
    pairs, size = cosines.static_size(1), x.static_size(3)
    require(2 * pairs <= size, "the tables of angles are wider than a head")
    rows = (net.unsqueeze(net.take(table, places), 1) for table in (cosines, sines))
    cos, sin = (net.widened(row) if x.is_float32 else row for row in rows)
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
        heads = to_heads(net, x, num_heads or x.static_size(2) // (2 * cosines.static_size(1)))
    if places.rank < 2:  # only the first position is given
        places = net.unsqueeze(net.plus(net.count_up(net.size_of(heads, 2)), places), 0)
    turned = rotated(net, heads, places, cosines, sines, interleaved)
    return from_heads(net, turned) if x.rank == 3 else turned

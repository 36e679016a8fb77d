"""Converts the attention and rotary operators that ONNX Runtime's optimizer fuses.

They are taken apart into the same matmuls and softmax that a file would spell out, so one pass of a
backend fuses attention in either form. Heads have the shape [batch, heads, positions, size].
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import ml_dtypes

from ....runtime.network import INT64, Builder, Tensor, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Op, Reduction
from ....runtime.network.layers.attention import Append
from ...unsupported import UnsupportedFormError
from ..registry import MICROSOFT, choice, covered, operator
from .matrix import matmul
from .qlinear import matmul_integer_to_float

_MASKED = -10000.0


def to_heads(net: Builder, x: Tensor, heads: int) -> Tensor:
    """Split [batch, positions, features] into heads."""
    size = net.divide(net.size_of(x, 2), heads)
    return net.transpose(net.reshape(x, 0, 0, heads, size), (0, 2, 1, 3))


def from_heads(net: Builder, x: Tensor) -> Tensor:
    """Join heads into [batch, positions, features]."""
    width = net.times(net.size_of(x, 1), net.size_of(x, 3))
    return net.reshape(net.transpose(x, (0, 2, 1, 3)), 0, 0, width)


def scores_of(net: Builder, query: Tensor, key: Tensor, scale: float) -> Tensor:
    """Return the scaled dot products. A scale of 0 means the inverse root of the head size."""
    product = matmul(net, query, net.swap_last(key))
    return net.times(product, scale or max(query.static_size(3), 1) ** -0.5)


def _visible_keys(net: Builder, mask: Tensor, key: Tensor) -> Tensor:
    """Return which keys a mask lets the queries see.

    The mask has a flag for each key, or else each sequence's end and then perhaps its start.
    """
    if mask.rank > 1:
        covered(mask.rank < 4, "a mask of rank 4")
        return net.unsqueeze(net.binary(Op.GREATER, mask, 0), *range(1, 5 - mask.rank))
    bounds = net.reshape(net.cast(mask, INT64), -1, net.size_of(key, 0), 1, 1, 1)
    positions = net.count_up(net.size_of(key, 2))
    starts = net.reduce(Reduction.SUM, net.cut(bounds, 0, 1, 2), [0], keep=False)
    before_end = net.binary(Op.LESS, positions, net.take(bounds, 0))
    return net.binary(Op.AND, before_end, net.binary(Op.GREATER_EQUAL, positions, starts))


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
) -> tuple[Tensor, Tensor]:
    """Add scaled dot-product attention, and return its result with joined heads, and its scores."""
    # The mask comes before the scores, since a part of it on another backend would otherwise stand
    # between the two matmuls.
    penalty = mask and net.where(_visible_keys(net, mask, key), like(query, 0), mask_filter_value)
    scores = net.plus(net.plus(scores_of(net, query, key, scale), bias), penalty)
    if unidirectional:
        key_positions = net.count_up(net.size_of(key, 2))
        steps = net.size_of(query, 2)
        query_positions = net.count_up(steps)
        # As in ONNX Runtime, the last query sees every key, however many of them are new.
        is_last = net.binary(Op.EQUAL, query_positions, net.minus(steps, 1))
        query_positions = net.plus(query_positions, past and net.size_of(past, -2))
        query_positions = net.unsqueeze(net.where(is_last, net.size_of(key, 2), query_positions), 1)
        scores = net.where(net.binary(Op.LESS_EQUAL, key_positions, query_positions), scores, -inf)
    return from_heads(net, matmul(net, net.add(layers.Softmax(), scores), value)), scores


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
    result, _ = _attend(net, query, key, value, mask, bias, past, **options)
    if outputs < 2:
        return [result]
    return [result, net.concat([net.unsqueeze(key, 0), net.unsqueeze(value, 0)])]


# The rotation itself is refused, so its width cannot matter.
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
        if x.rank == 4:  # This is the KV cache of cross attention, which has its bias already.
            return x
        share = bias and net.cut(bias, 0, start, start + x.static_size(2))
        return to_heads(net, net.plus(x, share), num_heads)

    width = query.static_size(2)
    query, key, value = heads(query, 0), heads(key, width), heads(value, 2 * width)
    caches, past = [key, value], past_value and past_key
    if used and past_key and past_value:
        # The KV caches have a fixed size, and `used` positions are filled.
        used = net.cast(net.scalar(used), INT64)
        starts, end = net.expand(used, net.size_of(key, 0)), net.plus(used, net.size_of(key, 2))
        pairs = (key, past_key), (value, past_value)
        caches = [net.add(Append(), new, starts, net.size_of(old, 2), old) for new, old in pairs]
        key, value = (_seen_by_beams(net, cache, beams, used, end) for cache in caches)
        past = net.cut(past_key, 2, 0, used)
    elif past_key and past_value:
        covered(not beams, "beams that share a cache without a used length")
        key, value = caches = [net.concat([past_key, key], 2), net.concat([past_value, value], 2)]
    result, scores = _attend(net, query, key, value, mask, score_bias, past, **options)
    if options.get("unidirectional"):  # ONNX Runtime shows a hidden key's score as a finite one.
        scores = net.binary(Op.MAX, scores, float(ml_dtypes.finfo(scores.dtype).min))
    return [result, *caches, scores]


def _seen_by_beams(
    net: Builder, cache: Tensor, beams: Tensor | None, used: Tensor, end: Tensor
) -> Tensor:
    """Return a cache's first `end` positions, as each sequence sees them.

    Beam search need not reorder the cache. `beams`, of [inputs, beams of each, positions], tells
    which beam of its input wrote each of the `used` positions that a beam continues.
    """
    if beams is None or beams.shape[1:2] == (1,):
        return net.cut(cache, 2, 0, end)
    batch, heads, room, size = (net.size_of(cache, axis) for axis in range(4))
    width, positions = net.size_of(beams, 1), net.count_up(end)
    sequences = net.unsqueeze(net.count_up(batch), 1)
    first_beams = net.times(net.binary(Op.FLOOR_DIV, sequences, width), width)
    writers = net.reshape(net.cut(net.cast(beams, INT64), 2, 0, end), batch, end)
    is_shared = net.binary(
        Op.AND, net.binary(Op.LESS, positions, used), net.binary(Op.GREATER, width, 1)
    )
    writers = net.where(is_shared, net.plus(first_beams, writers), sequences)
    rows = net.plus(
        net.times(net.unsqueeze(writers, 1), heads), net.unsqueeze(net.count_up(heads), 1)
    )
    return net.take(net.reshape(cache, -1, size), net.plus(net.times(rows, room), positions))


# Whether the scores are wanted shows in the outputs, and the beams' number in their table.
@operator(MICROSOFT + "DecoderMaskedMultiHeadAttention", shares=(_attend,), ignores=("output_qk",))
def decoder_masked_multi_head_attention(
    net: Builder,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    used: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Tensor]:
    require(not past_key or (used and past_present_share_buffer), "its cache needs a used length")
    if key is None and value is None:
        query, key, value = net.split(query, 2, 3)
    caches = past_key, past_value, used, beam_width and beams
    inputs = query, key, value, bias, mask, score_bias, *caches
    return multi_head_attention(net, *inputs, num_heads=num_heads, **options)


def rotated(
    net: Builder, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Rotate pairs of each head's first features, as a rotary position embedding (RoPE) does.

    `positions` has the shape [batch, positions], and picks the rows of the tables of angles.
    """
    return _rotated_by(
        net, x, net.take(cosines, positions), net.take(sines, positions), interleaved
    )


def _rotated_by(
    net: Builder, x: Tensor, cosines: Tensor, sines: Tensor, interleaved: int
) -> Tensor:
    """Rotate by each token's own angles, which have the shape [batch, positions, pairs]."""
    pairs, size = cosines.static_size(-1), x.static_size(3)
    require(2 * pairs <= size, "the tables of angles are wider than a head")
    rows = (net.unsqueeze(table, 1) for table in (cosines, sines))
    cos, sin = (net.widened(row) if x.is_float32 else row for row in rows)
    if interleaved:
        a, b = (net.cut(x, 3, start, 2 * pairs, 2) for start in (0, 1))
    else:
        a, b = (net.cut(x, 3, start, start + pairs) for start in (0, pairs))
    parts = [
        net.minus(net.times(a, cos), net.times(b, sin)),
        net.plus(net.times(a, sin), net.times(b, cos)),
    ]
    if interleaved:
        woven = net.concat([net.unsqueeze(part, 4) for part in parts], 4)
        parts = [net.reshape(woven, 0, 0, 0, 2 * pairs)]
    untouched = [net.cut(x, 3, 2 * pairs)] if 2 * pairs < size else []
    return net.concat(parts + untouched, 3)


@operator(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    net: Builder,
    x: Tensor,
    positions: Tensor,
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
    if positions.rank < 2:  # Only the first position is given.
        positions = net.unsqueeze(net.plus(net.count_up(net.size_of(heads, 2)), positions), 0)
    result = rotated(net, heads, positions, cosines, sines, interleaved)
    return from_heads(net, result) if x.rank == 3 else result


@operator(MICROSOFT + "MRotaryEmbedding")
def multimodal_rotary_embedding(
    net: Builder,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """Convert M-RoPE, in which each pair of features follows a token's time, row or column."""
    covered(not is_packed_batching, "packed batches")
    pairs = rotary_embedding_dim // 2 or cosines.static_size(1)
    require(0 < pairs <= cosines.static_size(1), "the tables of angles are too narrow")
    is_whole = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs
    require(is_whole, f"it needs three sections that add up to {pairs}")
    require(x.rank == 4 or num_heads > 0, "it needs num_heads")
    require(positions.rank == 3, "it needs positions of [3, batch, tokens]")
    if choice({0: False, 1: True}, mrope_layout):
        followed = [at % 3 if at // 3 < mrope_section[at % 3] else 0 for at in range(pairs)]
    else:
        followed = [axis for axis, count in enumerate(mrope_section) for _ in range(count)]
    rows = net.take(net.move_axis(net.cast(positions, INT64), 0, 2), followed, 2)
    cells = net.plus(net.times(rows, cosines.static_size(1)), net.count_up(pairs))
    cos, sin = (net.times(net.take(net.reshape(t, -1), cells), scale) for t in (cosines, sines))
    heads = to_heads(net, x, num_heads) if x.rank == 3 else x
    result = _rotated_by(net, heads, cos, sin, interleaved)
    return from_heads(net, result) if x.rank == 3 else result

"""Converts the operators of decoders that keep a state of a fixed size, such as LFM2 and Qwen3.5.

These are a causal convolution with its last inputs, and linear attention with its gates and its
norm. Only the recurrence has a layer of its own. All the arithmetic is in float32.
"""

from ....runtime.network import Builder, Tensor, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Window
from ....runtime.network.layers.linear_attention import LinearAttention
from ..registry import MICROSOFT, choice, covered, operator

_ACTIVATIONS = {"silu": Function.SILU, "swish": Function.SILU}
# Each rule says whether the state decays, and whether it follows the delta rule.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
_ROLLBACK = "the states of earlier tokens, which speculative decoding keeps"


@operator(MICROSOFT + "CausalConvWithState")
def causal_conv_with_state(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    activation: str = "none",
    ndim: int = 1,
    dilation: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
) -> list[Tensor]:
    covered(ndim == 1, "more than one spatial axis here")
    covered(not state_window, _ROLLBACK)
    require(
        weights.rank == 3 and dilation > 0, "it needs weights of rank 3 and a positive dilation"
    )
    channels, kept = weights.static_size(0), (weights.static_size(2) - 1) * dilation
    steps = x if channels_last else net.channels_last(x, 3)
    if state is None:
        earlier = net.expand(
            like(x, 0), net.size_of(x, 0), kept, net.cut(net.shape_of(steps), 0, 2)
        )
    else:
        earlier = state if channels_last else net.channels_last(state, 3)
    joined = net.concat([earlier, steps], 1)
    layer = layers.Conv(Window((1,), (dilation,), ((0, 0),)), channels)
    rows = joined if joined.rank == 3 else net.reshape(joined, 0, 0, channels)
    y = net.reshape_like(net.add(layer, rows, net.channels_last(weights, 3), bias), steps)
    if function := choice(_ACTIVATIONS | {"none": None}, activation):
        y = net.unary(function, y)
    last = net.cut(joined, 1, -kept) if kept else net.cut(joined, 1, 0, 0)
    return [y, last] if channels_last else [net.channels_first(one, 3) for one in (y, last)]


def _in_heads(net: Builder, x: Tensor, size: int) -> Tensor:
    """Split the last axis into heads of this size."""
    width = x.static_size(x.rank - 1)
    require(size > 0 and width % size == 0, f"{width} features do not make heads of {size}")
    return net.reshape(net.widened(x), *[0] * (x.rank - 1), width // size, size)


@operator(MICROSOFT + "LinearAttention", ignores=("chunk_size",))
def linear_attention(
    net: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor | None = None,
    log_decay: Tensor | None = None,
    rate: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    state_window: int = 0,
) -> list[Tensor]:
    covered(not state_window, _ROLLBACK)
    decays, is_delta = choice(_RULES, update_rule)
    require(log_decay or not decays, f"the rule '{update_rule}' needs a decay")
    require(rate or not is_delta, f"the rule '{update_rule}' needs an update rate")
    require(min(q_num_heads, kv_num_heads) > 0, "it needs at least one head")
    require(query.rank == key.rank == value.rank == 3, "it needs inputs of rank 3")
    dtype, heads = query.dtype, kv_num_heads
    key_size, value_size = query.static_size(2) // q_num_heads, value.static_size(2) // heads
    query, key = (_in_heads(net, x, key_size) for x in (query, key))
    state = state or net.expand(like(value, 0), net.size_of(value, 0), heads, key_size, value_size)
    decay = None
    if log_decay and decays:
        decay = net.unary(
            Function.EXP, _in_heads(net, log_decay, log_decay.static_size(2) // heads)
        )
    rate = net.expand(_in_heads(net, rate, 1), heads, 1) if rate and is_delta else None
    inputs = query, key, _in_heads(net, value, value_size), net.widened(state), decay, rate
    y, last = net.add_many(LinearAttention(), *inputs)
    y = net.reshape(
        net.times(y, scale or key_size**-0.5), 0, 0, max(q_num_heads, heads) * value_size
    )
    return [net.narrowed(y, dtype), net.narrowed(last, state.dtype)]


@operator(MICROSOFT + "LinearAttentionGate")
def linear_attention_gate(
    net: Builder, a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    decay = net.times(net.unary(Function.SOFTPLUS, net.plus(net.widened(a), bias)), scale)
    return [net.narrowed(decay, a.dtype), *([net.unary(Function.SIGMOID, b)] if b else [])]


@operator(MICROSOFT + "GatedRMSNorm")
def gated_rms_norm(
    net: Builder,
    x: Tensor,
    scale: Tensor,
    gate: Tensor,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Tensor:
    layer = layers.Normalize((-1,), epsilon, center=False)
    heads = net.add(layer, _in_heads(net, x, scale.static_size(0)), net.widened(scale))
    function = choice(_ACTIVATIONS | {"sigmoid": Function.SIGMOID}, activation)
    gated = net.times(net.reshape_like(heads, x), net.unary(function, net.widened(gate)))
    return net.narrowed(gated, x.dtype)


@operator(MICROSOFT + "GatedAdd")
def gated_add(net: Builder, x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return net.plus(x, net.times(y, gate))

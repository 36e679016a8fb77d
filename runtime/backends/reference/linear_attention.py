"""This workload computes linear attention token by token, for all sequences and heads at once."""

import numpy as np

from ...network import Array
from ...network.layers.linear_attention import LinearAttention
from .registry import workload


@workload(LinearAttention)
def linear_attention(
    layer: LinearAttention,
    query: Array,
    key: Array,
    value: Array,
    state: Array,
    decay: Array | None,
    rate: Array | None,
) -> tuple[Array, Array]:
    batch, time, heads, size = value.shape
    count = max(query.shape[2], heads)
    result = np.empty((batch, time, count, size), query.dtype)
    for at in range(time):
        keys = np.repeat(key[:, at], heads // key.shape[2], 1)
        state = state if decay is None else state * decay[:, at, :, :, None]
        update = value[:, at]
        if rate is not None:
            update = rate[:, at] * (update - np.einsum("bhk,bhkv->bhv", keys, state))
        state = state + keys[..., None] * update[:, :, None]
        queries = np.repeat(query[:, at], count // query.shape[2], 1)
        result[:, at] = np.einsum("bhk,bhkv->bhv", queries, np.repeat(state, count // heads, 1))
    return result, state

"""These workloads run RNN, GRU and LSTM cells.

The input's matmul does not depend on the state, so it is done for all time steps at once.
"""

from collections.abc import Callable

import numpy as np

from ...network import Array, layers
from ...network.allocation import check_array
from .elementwise import unary
from .registry import workload

_NORM_EPSILON = 1e-8


def _scan(
    layer: layers.Recurrent,
    x: Array,
    lengths: Array | None,
    states: list[Array],
    step: Callable[..., list[Array]],
) -> tuple[Array, ...]:
    """Apply `step(x at one time, *states)`. The first state is the output."""
    sequence = np.zeros((len(x), *states[0].shape), x.dtype)
    for time in reversed(range(len(x))) if layer.reverse else range(len(x)):
        active = True if lengths is None else (time < lengths)[:, None]
        updated = step(x[time], *states)
        states = [np.where(active, new, old) for new, old in zip(updated, states, strict=True)]
        sequence[time] = np.where(active, states[0], 0)
    return sequence, *states


def _state(given: Array | None, x: Array, size: int) -> Array:
    return np.zeros((x.shape[1], size), x.dtype) if given is None else given


def _gate(layer: layers.Recurrent, activation: layers.Unary, total: Array) -> Array:
    return unary(activation, np.clip(total, -layer.gate_clip, layer.gate_clip))


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


@workload(layers.Rnn)
def rnn(
    layer: layers.Rnn,
    x: Array,
    weights: Array,
    recurrent: Array,
    bias: Array | None = None,
    hidden: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    def step(from_x: Array, h: Array) -> list[Array]:
        return [_gate(layer, layer.activation, from_x + h @ recurrent.T)]

    return _scan(
        layer, _plus(x @ weights.T, bias), lengths, [_state(hidden, x, len(recurrent))], step
    )


@workload(layers.Gru)
def gru(
    layer: layers.Gru,
    x: Array,
    weights: Array,
    recurrent: Array,
    bias: Array | None = None,
    hidden: Array | None = None,
    lengths: Array | None = None,
    candidate_bias: Array | None = None,
) -> tuple[Array, ...]:
    units = recurrent.shape[1]
    to_gates, to_candidate = recurrent[: 2 * units].T, recurrent[2 * units :].T

    def step(from_x: Array, h: Array) -> list[Array]:
        gates = _gate(layer, layer.activations[0], from_x[:, : 2 * units] + h @ to_gates)
        update, reset = gates[:, :units], gates[:, units:]
        if layer.reset_after:
            from_hidden = reset * _plus(h @ to_candidate, candidate_bias)
        else:
            from_hidden = _plus((reset * h) @ to_candidate, candidate_bias)
        candidate = _gate(layer, layer.activations[1], from_x[:, 2 * units :] + from_hidden)
        return [(1 - update) * candidate + update * h]

    return _scan(layer, _plus(x @ weights.T, bias), lengths, [_state(hidden, x, units)], step)


@workload(layers.Lstm)
def lstm(
    layer: layers.Lstm,
    x: Array,
    weights: Array,
    recurrent: Array,
    bias: Array | None = None,
    hidden: Array | None = None,
    lengths: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    norms: Array | None = None,
    projection: Array | None = None,
    projection_bias: Array | None = None,
) -> tuple[Array, ...]:
    units = len(recurrent) // 4
    gate_function, cell_function, output_function = layer.activations

    def step(from_x: Array, h: Array, c: Array) -> list[Array]:
        sums = np.split(from_x + h @ recurrent.T, 4, axis=1)

        def gate(index: int, seen: Array | None) -> Array:
            total = sums[index]
            if peepholes is not None and seen is not None:
                total = total + seen * peepholes[min(index, 2)]
            if norms is not None:
                spread = np.sqrt(total.var(1, keepdims=True) + _NORM_EPSILON)
                total = (total - total.mean(1, keepdims=True)) / spread * norms[index]
            if bias is not None:
                total = total + bias[index * units : (index + 1) * units]
            return _gate(layer, cell_function if seen is None else gate_function, total)

        forget = gate(1, c)
        input_gate = 1 - forget if layer.coupled else gate(0, c)
        c = np.clip(forget * c + input_gate * gate(2, None), -layer.cell_clip, layer.cell_clip)
        h = gate(3, c) * unary(output_function, c)
        if projection is not None:
            h = _plus(h @ projection.T, projection_bias)
            h = np.clip(h, -layer.projection_clip, layer.projection_clip)
        return [h, c]

    check_array((*x.shape[:2], len(weights)), x.dtype, "the gates of an LSTM")
    states = [_state(hidden, x, recurrent.shape[1]), _state(cell, x, units)]
    return _scan(layer, x @ weights.T, lengths, states, step)

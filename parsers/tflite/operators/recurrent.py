"""Converts RNN, LSTM and SVDF, whose states are variable tensors among their inputs.

The file has a tensor for each gate. These are stacked, so that one GEMM computes all gates. Each
direction becomes one time-major layer, and its last state is assigned to the variable.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from ....runtime.network import Quantization, Tensor, constant, ints, layers, require
from ....runtime.network.layers import Function, Op, Reduction
from ....runtime.network.layers.integer_lstm import IntegerLstm
from ....runtime.network.layers.recurrent import SIGMOID
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .activation import activate, activation_layer
from .registry import builtin, present

Inputs: TypeAlias = Sequence[Tensor | None]

_GATE_SCALE = 2.0**-12


def _padded(inputs: Inputs, count: int) -> Inputs:
    """Return `count` inputs, with None for an omitted one, which may be an empty constant."""
    require(len(inputs) <= count, "it has too many inputs")
    given = [None if x and x.value is not None and not x.value.size else x for x in inputs]
    return [*given, *[None] * (count - len(inputs))]


def _time_major(op: Operation, x: Tensor, already: bool) -> Tensor:
    """Swap the batch and time axes, unless time is first `already`. A second call undoes it."""
    return x if already else op.transpose(x, (1, 0, 2))


def _with_auxiliary(op: Operation, main: Tensor, auxiliary: Tensor | None) -> Tensor:
    """Append an auxiliary input, or its weights, as further features of the main one."""
    return main if auxiliary is None else op.concat([op.real(main), op.real(auxiliary)], -1)


def _both_inputs(
    op: Operation, x: Tensor, auxiliary: Tensor | None, weighted: bool, time_major: bool
) -> list[Tensor]:
    """Return each direction's input. An auxiliary one without weights is the backward one's."""
    if weighted:
        return [_time_major(op, _with_auxiliary(op, x, auxiliary), time_major)] * 2
    return [_time_major(op, sequence, time_major) for sequence in (x, auxiliary or x)]


def _both_outputs(
    op: Operation, sequences: list[Tensor], time_major: bool, merge: bool
) -> list[Tensor]:
    outputs = [op.concat(sequences, -1)] if merge else sequences
    return [_time_major(op, output, time_major) for output in outputs]


def _rnn(op: Operation, layer: layers.Rnn, x: Tensor, inputs: Inputs, state_at: int) -> Tensor:
    weights, recurrent, bias, hidden = map(op.real, present(_padded(inputs, 4)))
    sequence, last = op.net.add_many(layer, x, weights, recurrent, bias, hidden)
    op.assign_variable(state_at, last)
    return sequence


@builtin("RNN")
def rnn(op: Operation, x: Tensor, *rest: Tensor | None, fused_activation_function: int) -> Tensor:
    layer = layers.Rnn(activation=activation_layer(fused_activation_function))
    return op.squeeze(_rnn(op, layer, op.unsqueeze(x, 0), rest, 4), 0)


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(
    op: Operation, x: Tensor, *rest: Tensor | None, time_major: bool, fused_activation_function: int
) -> Tensor:
    layer = layers.Rnn(activation=activation_layer(fused_activation_function))
    return _time_major(op, _rnn(op, layer, _time_major(op, x, time_major), rest, 4), time_major)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    op: Operation,
    x: Tensor,
    *rest: Tensor | None,
    time_major: bool,
    merge_outputs: bool,
    fused_activation_function: int,
) -> list[Tensor]:
    *cells, auxiliary, forward_extra, backward_extra = _padded(rest, 11)
    extras = forward_extra, backward_extra
    sequences = []
    for side, fed in enumerate(_both_inputs(op, x, auxiliary, any(extras), time_major)):
        layer = layers.Rnn(bool(side), activation=activation_layer(fused_activation_function))
        weights, *others = present(cells[4 * side : 4 * side + 4])
        inputs = _with_auxiliary(op, weights, extras[side]), *others
        sequences.append(_rnn(op, layer, fed, inputs, 4 * side + 4))
    return _both_outputs(op, sequences, time_major, merge_outputs)


class _Cell(NamedTuple):
    """A cell has an LSTM's parameters, in groups by gate: input, forget, cell, output."""

    weights: Inputs
    recurrent: Inputs
    peepholes: Inputs
    biases: Inputs
    projection: Inputs
    states: Inputs
    norms: Inputs

    @classmethod
    def of(cls, inputs: Inputs) -> "_Cell":
        at = _padded(inputs, 23)
        return cls(at[:4], at[4:8], at[8:11], at[11:15], at[15:17], at[17:19], at[19:])


def _gates(group: Inputs) -> list[Tensor]:
    """Return a group's tensors. A coupled cell has no input gate, so its forget gate's stand in."""
    return present([group[0] or group[1], *group[1:]]) if any(group) else []


def _stack_real(op: Operation, group: Inputs, as_rows: bool = False) -> Tensor | None:
    parts = [op.real(op.unsqueeze(part, 0) if as_rows else part) for part in _gates(group)]
    return op.concat(parts) if parts else None


def _stack_quantized(op: Operation, group: Inputs, as_rows: bool = False) -> Tensor | None:
    """Stack the gates' quantized constants, so that each gate keeps its own scale."""
    parts = _gates(group)
    values = [part.array for part in parts]
    if not parts:
        return None
    require(len({value.shape for value in values}) == 1 and parts[0].rank, "its gates differ")
    require(
        values[0].dtype.kind in "iu" and len({value.dtype for value in values}) == 1,
        "with an int8 input, its gates' constants must be integers of one type",
    )
    rows = 1 if as_rows else len(values[0])
    scales = [
        np.resize(part.quantization.scale if part.quantization else 1, rows) for part in parts
    ]
    stacked = np.stack(values) if as_rows else np.concatenate(values)
    return constant(stacked, None, Quantization.of(np.concatenate(scales), 0, 0))


def _lstm_layer(activation: int, cell_clip: float, projection_clip: float) -> layers.Lstm:
    function = activation_layer(activation)
    return layers.Lstm(
        cell_clip=cell_clip if cell_clip > 0 else inf,
        projection_clip=projection_clip if projection_clip > 0 else inf,
        activations=(SIGMOID, function, function),
    )


def _integer_layer(op: Operation, layer: layers.Lstm, normalized: bool) -> IntegerLstm:
    """Return an integer LSTM, whose inner scales are those of the intermediate tensors."""
    inner = [op.graph.tensors.declared(index).quantization for index in op.entry.intermediates]
    if len(inner) != 5 or inner[4] is None or not inner[4].per_tensor:
        raise UnsupportedFormError("nncli runs an int8 LSTM only in the form with 16-bit gates")
    return IntegerLstm(
        coupled=layer.coupled,
        cell_clip=layer.cell_clip,
        projection_clip=layer.projection_clip,
        gate_scales=tuple(
            float(gate.scale.max()) if gate and normalized else _GATE_SCALE for gate in inner[:4]
        ),
        hidden=inner[4],
    )


def _lstm(op: Operation, layer: layers.Lstm, x: Tensor, cell: _Cell, states_at: int) -> Tensor:
    hidden, memory = present(cell.states)
    require(cell.weights[1] and cell.recurrent[1], "its weights are missing")
    layer = replace(layer, coupled=cell.weights[0] is None)
    stack, projection = _stack_real, [part and op.real(part) for part in cell.projection]
    if x.quantization and x.dtype == np.int8:
        layer = _integer_layer(op, layer, any(cell.norms))
        stack, projection = _stack_quantized, list(cell.projection)
    sequence, *states = op.net.add_many(
        layer,
        x,
        *(stack(op, group) for group in (cell.weights, cell.recurrent, cell.biases)),
        hidden,
        None,
        memory,
        *(stack(op, group, as_rows=True) for group in (cell.peepholes, cell.norms)),
        *projection,
        encodings=[state.info.encoding for state in (hidden, hidden, memory)],
    )
    for position, state in enumerate(states, states_at):
        op.assign_variable(position, state)
    return sequence


def _basic_lstm(
    op: Operation, x: Tensor, hidden: Tensor, weights: Tensor, bias: Tensor, memory: Tensor
) -> list[Tensor]:
    """Compute TensorFlow 1's BasicLSTMCell, which also gives its joined input and its gates."""
    net, joined = op.net, op.concat([op.real(x), op.real(hidden)], -1)
    gates = op.add(layers.FullyConnected(), joined, op.real(weights), op.real(bias))
    admit, candidate, keep, show = net.split(gates, -1, 4)
    admit, keep, show = (net.unary(Function.SIGMOID, gate) for gate in (admit, keep, show))
    added = net.times(admit, net.unary(Function.TANH, candidate))
    later = net.plus(added, net.times(keep, op.real(memory)))
    output = net.times(show, net.unary(Function.TANH, later))
    for position, old, new in ((1, hidden, output), (4, memory, later)):
        encoding = old.info.encoding
        op.assign_variable(
            position, net.add(layers.Quantize(), new, encoding=encoding) if encoding else new
        )
    return [output, later, joined, gates]


@builtin("LSTM")
def lstm(
    op: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    kernel_type: int,
) -> Tensor | list[Tensor]:
    if kernel_type:
        return _basic_lstm(op, x, *present(_padded(rest, 4)))
    layer = _lstm_layer(fused_activation_function, cell_clip, proj_clip)
    return op.squeeze(_lstm(op, layer, op.unsqueeze(x, 0), _Cell.of(rest), 18), 0)


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    op: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
) -> Tensor:
    layer, cell = _lstm_layer(fused_activation_function, cell_clip, proj_clip), _Cell.of(rest)
    if diagonal_recurrent_tensors:
        matrices = [part and constant(np.diagflat(part.real_value())) for part in cell.recurrent]
        cell = cell._replace(recurrent=matrices)
    return _time_major(op, _lstm(op, layer, _time_major(op, x, time_major), cell, 18), time_major)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    op: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    at = _padded(rest, 47)
    layer = _lstm_layer(fused_activation_function, cell_clip, proj_clip)
    sequences = []
    for side, fed in enumerate(_both_inputs(op, x, at[38], any(at[39:]), time_major)):
        cell = _Cell.of([*at[17 * side :][:17], *at[34 + 2 * side :][:2]])
        pairs = zip(cell.weights, at[39 + 4 * side :], strict=False)
        cell = cell._replace(weights=[w and _with_auxiliary(op, w, extra) for w, extra in pairs])
        sequences.append(_lstm(op, replace(layer, reverse=bool(side)), fed, cell, 35 + 2 * side))
    return _both_outputs(op, sequences, time_major, merge_outputs)


@builtin("SVDF")
def svdf(
    op: Operation,
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    rank: int,
    fused_activation_function: int,
) -> Tensor:
    """Convert an SVDF: each filter weighs its latest features, and a unit sums `rank` filters."""
    (state,) = present([state])
    require(time_weights.rank == 2, "the time weights must be a matrix")
    filters, memory = op.sizes(time_weights)
    features = op.net.add(layers.FullyConnected(), x, feature_weights, encoding=state.info.encoding)
    kept = op.slice(op.reshape(state, [-1, filters, memory]), 2, 1)
    history = op.concat([kept, op.unsqueeze(features, 2)], 2)
    op.assign_variable(4, op.reshape(history, op.sizes(state)))
    weighted = op.binary(Op.MUL, history, time_weights)
    by_unit = op.reshape(weighted, [-1, op.divided(filters, rank), op.times(memory, rank)])
    total = op.add(layers.Reduce(Reduction.SUM), by_unit, ints([2]))
    total = op.binary(Op.ADD, total, bias) if bias else total
    # The integer kernels of LiteRT and TFLite Micro apply no activation.
    return total if x.quantization else activate(op, total, fused_activation_function)

"""Converts RNN, GRU and LSTM.

Each direction becomes one layer, with its gates in the order that the layer takes. Constant weights
are split here, so that they stay constants.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....runtime.network import Builder, Tensor, constant, layers, require
from ....runtime.network.layers import Function
from ....runtime.network.shapes import differ
from ..registry import choice, covered, operator
from .elementwise import named_activation


class _Direction(NamedTuple):
    """A direction has its own share of a recurrent operator's inputs."""

    x: Tensor
    weights: Tensor
    recurrent: Tensor
    biases: list[Tensor]  # These are the input's and the recurrence's, or the list is empty.
    lengths: Tensor | None
    states: list[Tensor | None]
    activations: list[layers.Unary]
    reverse: bool
    clip: float
    number: int


_Cell: TypeAlias = Callable[[_Direction], list[Tensor]]


def _part(net: Builder, x: Tensor, index: int) -> Tensor:
    if x.value is None:
        return net.take(x, index)
    require(x.rank and index < len(x.array), "an input lacks a direction")
    return constant(x.array[index], x.dtype, name=x.name)


def _split(net: Builder, x: Tensor, count: int) -> list[Tensor]:
    if x.value is None:
        return net.split(x, 0, count)
    require(x.rank and len(x.array) % count == 0, f"{x.info} does not hold {count} equal parts")
    return [constant(part) for part in np.split(x.array, count)]


def run_directions(
    net: Builder,
    cell: _Cell,
    usual_activations: list[str],
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    states: list[Tensor | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = inf,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """Call `cell` for each direction, and join the results in the operator's layout."""
    reversals = choice(
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, direction
    )
    units = (recurrent.info.shape or (hidden_size,))[-1]
    require(
        not hidden_size or not differ(hidden_size, units), "its hidden_size is not its weights'"
    )
    each = len(usual_activations)
    names = activations or usual_activations * len(reversals)
    require(len(names) >= each * len(reversals), f"it needs {each} activations for a direction")
    alphas, betas = list(activation_alpha), list(activation_beta)
    functions = [named_activation(name, alphas, betas) for name in names]
    if layout:
        x = net.transpose(x, (1, 0, 2))
        states = [state and net.transpose(state, (1, 0, 2)) for state in states]
    results = []
    for index, reverse in enumerate(reversals):
        share = _Direction(
            x,
            _part(net, weights, index),
            _part(net, recurrent, index),
            _split(net, _part(net, bias, index), 2) if bias else [],
            lengths,
            [state and _part(net, state, index) for state in states],
            functions[index * each : (index + 1) * each],
            reverse,
            clip,
            index,
        )
        results.append(cell(share))
    sequences, *lasts = zip(*results, strict=True)
    sequence = net.concat([net.unsqueeze(part, 1) for part in sequences], 1)
    finals = [net.concat([net.unsqueeze(p, layout) for p in parts], layout) for parts in lasts]
    return [net.transpose(sequence, (2, 0, 1, 3)) if layout else sequence, *finals]


@operator("RNN", shares=(run_directions,))
def rnn(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def cell(d: _Direction) -> list[Tensor]:
        layer = layers.Rnn(d.reverse, d.clip, d.activations[0])
        total = net.plus(*d.biases) if d.biases else None
        return net.add_many(layer, d.x, d.weights, d.recurrent, total, d.states[0], d.lengths)

    inputs = (x, weights, recurrent, bias, lengths)
    return run_directions(net, cell, ["Tanh"], *inputs, [hidden], **attributes)


@operator("GRU", shares=(run_directions,))
def gru(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def cell(d: _Direction) -> list[Tensor]:
        first, second = d.activations
        layer = layers.Gru(d.reverse, d.clip, bool(linear_before_reset), (first, second))
        total = candidate = None
        if d.biases:
            fed, (update, reset, candidate) = (_split(net, part, 3) for part in d.biases)
            total = net.concat([net.plus(fed[0], update), net.plus(fed[1], reset), fed[2]])
        rest = (total, d.states[0], d.lengths, candidate)
        return net.add_many(layer, d.x, d.weights, d.recurrent, *rest)

    inputs = (x, weights, recurrent, bias, lengths)
    return run_directions(net, cell, ["Sigmoid", "Tanh"], *inputs, [hidden], **attributes)


@operator("LSTM", shares=(run_directions,))
def lstm(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """Convert an LSTM, whose gates the file orders as input, output, forget, cell."""

    def gates(tensor: Tensor, count: int = 4) -> Tensor:
        admit, output, forget, *cell = _split(net, tensor, count)
        if input_forget:  # One minus a sigmoid is the sigmoid of the negation.
            forget = net.unary(Function.NEG, admit)
        return net.concat([admit, forget, *cell, output])

    def cell(d: _Direction) -> list[Tensor]:
        first, second, third = d.activations
        covered(not input_forget or first.function is Function.SIGMOID, "such coupled gates")
        layer = layers.Lstm(d.reverse, d.clip, activations=(first, second, third))
        total = gates(net.plus(*d.biases)) if d.biases else None
        peeps = peepholes and net.reshape(gates(_part(net, peepholes, d.number), 3), 3, -1)
        rest = (total, d.states[0], d.lengths, d.states[1], peeps)
        return net.add_many(layer, d.x, gates(d.weights), gates(d.recurrent), *rest)

    inputs = (x, weights, recurrent, bias, lengths)
    usual = ["Sigmoid", "Tanh", "Tanh"]
    return run_directions(net, cell, usual, *inputs, [hidden, memory], **attributes)

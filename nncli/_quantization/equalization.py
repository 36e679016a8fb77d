"""Evens out a tensor's channels with a gain for each, which its readers' weights undo.

One scale then suits all channels. Where the layers that write the tensor can apply the gains, they
cost nothing, which is cross-layer equalization. Elsewhere a dynamic layer multiplies its input by
them, as in SmoothQuant. Gains move error from activations to weights, so several strengths are
tried, and none is used unless the predicted noise falls.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..runtime.network import Array
from .graph import Channels, EditableGraph, FileOperator, Mode, WeightedLayer, joined
from .noise import NoiseModel, NoiseModels
from .rounding import grid_of
from .statistics import Statistics

# A gain is (the weights' peak ** b) / (the channel's peak ** a), for one of these pairs (a, b).
# With a = 1, a channel would have no room for values beyond those of the calibration data.
_STRENGTHS = (0.25, 0), (0.5, 0), (0.75, 0), (0.25, 0.25), (0.5, 0.5), (0.75, 0.25)
_WEAKEST_PEAK = 2.0**-10
# Any channel is taken to reach this many standard deviations of what its layer computes.
_LEAST_DEVIATIONS = 3
# Gains must bring the noise down to this share.
_WORTHWHILE = 0.85


@dataclass(eq=False)
class ChannelGroup:
    """A channel group is a set of tensors that must all have the same gains."""

    tensors: list[str]
    readers: list[WeightedLayer]
    # Without writers, the gains need a multiplication of their own.
    writers: list[WeightedLayer] = field(default_factory=list)
    # A clamp such as ReLU6 stays where it is, so no channel may grow past it or shrink from it.
    is_clamped: bool = False


class Gains(NamedTuple):
    group: ChannelGroup
    values: Array


def channel_groups(graph: EditableGraph) -> list[ChannelGroup]:
    """Return a group for each tensor that a layer reads, if it can have gains."""
    products = {layer for layer in graph.layers if layer.is_product and not layer.twins}
    writer = {name: one for one in graph.operators for name in one.outputs}
    readers: dict[str, list[FileOperator]] = defaultdict(list)
    for operator in graph.operators:
        for name in operator.reads:
            readers[name].append(operator)
    links = [one.data + one.outputs for one in graph.operators if _passes_gains(one)]
    inputs = ([str(layer.input)] for layer in graph.layers if layer in products)
    groups = []
    for names in joined([*inputs, *links]):
        ends = [one for name in names for one in readers[name] if not _passes_gains(one)]
        starts = [writer.get(name) for name in names]
        reading = [one.layer for one in ends if one.layer and one.layer in products]
        writing = [one.layer for one in starts if one and one.layer and one.layer in products]
        passing = [one for one in starts if one and _passes_gains(one)]
        group = ChannelGroup(names, reading, writing, any(map(_is_clamped, filter(None, starts))))
        is_closed = len(reading) == len(ends) and len(writing) + len(passing) == len(names)
        is_inner = set(names).isdisjoint(graph.outputs)
        if reading and is_closed and is_inner and _fits(graph, group, passing):
            groups.append(group)
            continue
        for name in names:
            dynamic = [
                x for x in reading if x.input == name and any(mode.is_dynamic for mode in x.modes)
            ]
            if dynamic and _fits(graph, alone := ChannelGroup([name], dynamic), []):
                groups.append(alone)
    return groups


def _passes_gains(operator: FileOperator) -> bool:
    form = operator.form
    return bool(form and not operator.layer and form.channels is not Channels.MIXED)


def _is_clamped(operator: FileOperator) -> bool:
    return any(0 < abs(bound) < np.inf for bound in operator.clamp)


def _fits(graph: EditableGraph, group: ChannelGroup, passing: list[FileOperator]) -> bool:
    """Return whether the shapes show that all of the group means the same channels."""
    axis, count = group.readers[0].channel_axis, group.readers[0].input_channels
    shapes = {name: graph.tensors[name].info.shape or () for name in group.tensors}
    if not all(len(shape) > 1 and shape[axis] == count for shape in shapes.values()):
        return False
    for operator in passing:
        ports = [shapes[name] for name in operator.data + operator.outputs]
        if operator.form and operator.form.channels is Channels.KEPT:
            if len(set(map(len, ports))) > 1:
                return False
        elif axis == 1 and any(size != 1 for shape in ports for size in shape[2:]):
            return False
    layers = *group.readers, *group.writers
    counts = {x.input_channels for x in group.readers} | {x.shape[0] for x in group.writers}
    return counts == {count} and all(layer.channel_axis == axis for layer in layers)


def best_gains(
    graph: EditableGraph, group: ChannelGroup, statistics: Statistics, noise: NoiseModels
) -> Gains | None:
    """Return the gains with the least predicted noise, or None if they are not worth having."""
    tensors = {*group.tensors, *(layer.output for layer in group.readers)}
    layers = {*group.readers, *group.writers}
    if not (statistics.tensors.keys() >= tensors and statistics.moments.keys() >= layers):
        return None
    models = {layer: noise.of(layer) for layer in group.readers}
    seen = [statistics.tensors[name] for name in group.tensors]
    sizes = [side for one in seen for side in (-one.low, one.high)]
    peaks = _shares(sizes, group.is_clamped)
    for layer in group.writers:
        # A ReLU may have hidden a channel on this data, though its input swings widely.
        y = statistics.tensors[str(layer.output)]
        largest = max(-y.low.min(), y.high.max()) if group.is_clamped else np.max(sizes)
        likely = _LEAST_DEVIATIONS * noise.of(layer).output_deviations() / (largest or 1)
        peaks = np.maximum(peaks, np.minimum(likely, 1))
    weight_peaks = _shares([_weight_peaks(*pair) for pair in models.items()], False)

    def cost(gains: Array | None) -> float:
        total = 0.0
        for layer, model in models.items():
            x, y = statistics.tensors[str(layer.input)], statistics.tensors[str(layer.output)]
            if group.writers and Mode.STATIC_8 in layer.modes:
                ends = np.stack([x.low, x.high]) * (1 if gains is None else gains)
                step = float(np.ptp(ends)) / 255
            else:
                mode = Mode.ROWS_8 if Mode.ROWS_8 in layer.modes else Mode.DYNAMIC_8
                step = model.dynamic_step(mode, gains)
            grid = grid_of(graph, layer, Mode.STATIC_8)
            total += (model.of_input(step, gains) + model.of_weights(grid, gains)) / (y.power or 1)
        return total

    candidates = [weight_peaks**b / peaks**a for a, b in _STRENGTHS if not (b and group.is_clamped)]
    if not group.writers:  # A scale for each row copes with a channel that is only rarely large.
        sizes = [np.sqrt(statistics.moments[layer].channel_powers) for layer in group.readers]
        candidates += [weight_peaks**b / _shares(sizes, False) ** a for a, b in _STRENGTHS]
    candidates = [(gains / (gains * peaks).max()).astype(np.float32) for gains in candidates]
    costs = list(map(cost, candidates))
    is_worthwhile = min(costs) < _WORTHWHILE * cost(None)
    return Gains(group, candidates[int(np.argmin(costs))]) if is_worthwhile else None


def _weight_peaks(layer: WeightedLayer, model: NoiseModel) -> Array:
    """Return the largest weight of each input channel, relative to the largest in its row."""
    sizes = np.abs(model.weights)
    sizes /= np.maximum(sizes.max(2, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(sizes.reshape(layer.groups, -1, layer.filters.shape[-1]).max(1).ravel())


def _shares(sizes: Sequence[Array], each_alone: bool) -> Array:
    """Return each channel's largest size, as a share of the largest in its array or in all."""
    stacked = np.array(sizes, float)
    largest = stacked.max(1, keepdims=True) if each_alone else stacked.max()
    return np.asarray((stacked / np.where(largest, largest, 1)).max(0).clip(_WEAKEST_PEAK))


def broadcast_gains(gains: Gains | None, x: Array) -> Array:
    """Return the gains in a shape that broadcasts against one of their group's tensors."""
    if gains is None:
        return np.ones((), np.float32)
    axis = gains.group.readers[0].channel_axis % x.ndim
    return gains.values.reshape(-1, *[1] * (x.ndim - 1 - axis))

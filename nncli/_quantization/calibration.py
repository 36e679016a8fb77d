"""Learns from the calibration data all that the search and the rounding need, stage by stage."""

from dataclasses import dataclass, field
from functools import cached_property, partial

from .._card import ModelCard
from .._writing.progress import with_progress
from ..runtime.execution.loaded_network import LoadedNetwork
from .data import Dataset, Feeds, spread
from .equalization import ChannelGroup, Gains, best_gains, channel_groups
from .graph import EditableGraph, FileOperator, Mode, WeightedLayer
from .measures import Deviation
from .noise import NoiseModels
from .ranges import TensorRange, find_ranges
from .sensitivity import Prober, Sensitivity
from .statistics import Statistics, Watcher, gather_statistics

# The probes may take about this many multiply-adds in all, unless one sample needs more. A clock
# must not decide that, or the same inputs could give another file.
_PROBING_WORK = 6e11
_MOST_PROBED_RUNS, _PROBED_TOKENS = 12, 40
# Showing a tensor to Python takes as long as this many multiply-adds, and so does each element.
_WORK_A_WATCH, _WORK_AN_ELEMENT = 3e6, 150


@dataclass
class Calibrated:
    """This is what the data has shown. Without data, it is empty."""

    statistics: Statistics = field(default_factory=lambda: Statistics({}, {}))
    # These would run in integers if every layer that can were static.
    operators: list[FileOperator] = field(default_factory=list)
    gains: list[Gains] = field(default_factory=list)
    ranges: dict[str, TensorRange] = field(default_factory=dict)
    sensitivities: dict[str, Sensitivity] = field(default_factory=dict)

    @cached_property
    def noise(self) -> NoiseModels:
        return NoiseModels(self.statistics.moments)

    @cached_property
    def tensor_gains(self) -> dict[str, Gains]:
        """Return the gains that layers can write, by the name of each tensor that has them."""
        return {name: x for x in self.gains if x.group.writers for name in x.group.tensors}

    @cached_property
    def input_gains(self) -> dict[WeightedLayer, Gains]:
        """Return the gains of each layer's input, if the layer is dynamic."""
        return {layer: gains for gains in self.gains for layer in gains.group.readers}

    def size_of(self, name: str | None) -> float:
        return self.statistics.tensors[name].size if name in self.statistics.tensors else 0

    def multiply_adds(self, layer: WeightedLayer) -> float:
        return self.size_of(layer.output) * (layer.shape[1] if layer.input else 1)


class ModelCalibrator:
    """A model calibrator runs the data through the model when it is made, and fills in `found`.

    With `everywhere`, all operators are to run in integers.
    """

    def __init__(
        self,
        graph: EditableGraph,
        network: LoadedNetwork,
        card: ModelCard,
        data: Dataset,
        everywhere: bool,
    ) -> None:
        self._graph, self._card, self._data = graph, card, data
        groups, runs = channel_groups(graph), data.calibration
        axes = _watched_tensors(graph, groups, everywhere)
        self._watcher = watcher = Watcher(graph, network, axes)
        statistics = gather_statistics(watcher, runs, graph.layers, axes)
        _withdraw_unusable(graph, statistics)
        self.found = found = Calibrated(statistics, _static_operators(graph, everywhere))
        for group in with_progress(groups, len(groups), "Equalizing"):
            found.gains += filter(None, [best_gains(graph, group, statistics, found.noise)])
        found.ranges = find_ranges(watcher, runs, found.operators, statistics, found.tensor_gains)

    def probe(self) -> None:
        """Add the sensitivities, which only a choice among modes needs."""
        found, runs, seen = self.found, self._data.calibration, self.found.statistics.tensors
        layers = [one for layer in self._graph.layers for one in (layer, *layer.twins)]
        rounded = [one.outputs[0] for one in found.operators if one.form and one.form.rounds]
        probed = dict.fromkeys([*(layer.output for layer in layers), *rounded])
        names = [name for name in probed if name and name in seen]
        moving = _WORK_AN_ELEMENT * sum(map(found.size_of, seen)) + _WORK_A_WATCH * len(seen)
        work = len(names) * (sum(map(found.multiply_adds, layers)) + moving)
        count = min(max(int(_PROBING_WORK / (work or 1)), 1), _MOST_PROBED_RUNS)
        some = [_shortened(x, self._card) for x in runs.part(spread(range(len(runs)), count))]
        new_deviation = partial(Deviation, self._card, self._data)
        prober = Prober(
            self._watcher, found.statistics, found.ranges, found.tensor_gains, new_deviation
        )
        found.sensitivities = prober.measure(names, some)


def _shortened(feeds: Feeds, card: ModelCard) -> Feeds:
    """Cut a language model's text short, if it may have any length. Each token is a test."""
    ports = card.decoder
    if ports is None or (card.known(ports.ids) or (0,))[-1] is not None:
        return feeds
    shape = feeds[ports.ids].shape
    if any(feeds[cache.past].size for cache in ports.caches if cache.axis is not None):
        return feeds
    by_token = (name for name in feeds if feeds[name].shape in (shape, shape[1:]))
    return {**feeds, **{name: feeds[name][..., :_PROBED_TOKENS] for name in by_token}}


def _static_operators(graph: EditableGraph, everywhere: bool) -> list[FileOperator]:
    static = (x for x in graph.layers if x.can_be_static)
    return list(graph.integer_operators(dict.fromkeys(static, Mode.STATIC_8), everywhere))


def _watched_tensors(
    graph: EditableGraph, groups: list[ChannelGroup], everywhere: bool
) -> dict[str, int | None]:
    """Return the tensors to watch, each with its channel axis if it may get gains."""
    layers = (one for layer in graph.layers for one in (layer, *layer.twins))
    names = [name for layer in layers for name in (layer.input, layer.output) if name]
    names += [name for x in _static_operators(graph, everywhere) for name in x.data + x.outputs]
    by_channel = {name: x.readers[0].channel_axis for x in groups for name in x.tensors}
    return {**dict.fromkeys(names), **by_channel}


def _withdraw_unusable(graph: EditableGraph, statistics: Statistics) -> None:
    """Keep the operators in floats whose tensors were never seen, or held an infinity."""
    for operator in graph.operators:
        if not statistics.tensors.keys() >= {*operator.data, *operator.outputs}:
            operator.form = None
    for layer in graph.layers:
        has_moments = layer in statistics.moments or not layer.is_product
        if not (has_moments and statistics.tensors.keys() >= {layer.input, layer.output}):
            layer.keep_weights_only("the data gives it no finite range")

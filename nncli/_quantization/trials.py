"""Runs a quantized model beside the float one, on the data that was held aside."""

from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from time import perf_counter
from typing import Any, NamedTuple

from .._card import ModelCard
from .._pipeline import Computed, PlainEngine
from .._writing.progress import with_progress
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.network import Model, Tensor
from .data import Dataset, Feeds
from .measures import Deviation, TaskMeasure, task_measure


class Trial(NamedTuple):
    """A trial has what was measured. Each pair has the float model's figure first."""

    error: float
    loss: float
    measure: TaskMeasure
    values: tuple[float, float]
    seconds: tuple[float, float]

    @property
    def drop(self) -> float:
        """Return how much worse the task's measure is. It is rounded, to meet a bound exactly."""
        before, after = self.values
        return round(
            (before - after) * (-1 if self.measure is TaskMeasure.KL_DIVERGENCE else 1), 12
        )


class _RealPorts(PlainEngine):
    """This engine gives a network the float model's ports, if it has integers in their place."""

    def __init__(self, network: LoadedNetwork, original: Model) -> None:
        super().__init__(network)
        model, self.takes_batches = network.model, False

        def changed(
            names: list[str], ours: list[Tensor], theirs: list[Tensor]
        ) -> dict[str, Tensor]:
            ports = zip(names, ours, theirs, strict=True)
            return {name: new for name, new, old in ports if new.dtype != old.dtype}

        self._inputs = changed(model.input_names, model.graph.inputs, original.graph.inputs)
        self._outputs = changed(model.output_names, model.graph.outputs, original.graph.outputs)
        self.seconds = array("f")

    def run(self, feeds: Feeds, stream: Stream) -> Computed:
        feeds = {**feeds}
        for name, port in self._inputs.items():
            assert port.quantization
            feeds[name] = port.quantization.quantize(feeds[name], port.dtype)
        start = perf_counter()
        values: dict[str, Any] = {**super().run(feeds, stream).values}
        self.seconds.append(perf_counter() - start)
        for name, port in self._outputs.items():
            assert port.quantization
            values[name] = port.quantization.dequantize(values[name])
        return Computed(values)


@dataclass
class Trials:
    """Trials load each model from its files' contents, so that they measure what will be saved."""

    card: ModelCard
    network: LoadedNetwork
    data: Dataset
    load: Callable[[Mapping[str, bytes]], LoadedNetwork]

    def __post_init__(self) -> None:
        self.measure = task_measure(self.card, self.data)

    def run(self, files: Mapping[str, bytes]) -> Trial:
        engines = [_RealPorts(x, self.network.model) for x in (self.network, self.load(files))]
        deviation, streams, held = (
            Deviation(self.card, self.data),
            (Stream(), Stream()),
            self.data.held,
        )
        for engine in engines:  # A first run also makes a plan, which is not to be timed.
            engine.run(next(iter(held)), Stream())
        for feeds in with_progress(held, len(held), "Checking"):
            deviation.add(
                *(x.run(feeds, stream).values for x, stream in zip(engines, streams, strict=True))
            )
        before, after = (median(engine.seconds[1:]) for engine in engines)
        if self.measure is TaskMeasure.ACCURACY:
            values = self._float_accuracy, self._accuracy(engines[1])
        else:
            values = (
                float(self.measure is not TaskMeasure.KL_DIVERGENCE),
                deviation.value(self.measure),
            )
        return Trial(deviation.error, deviation.loss, self.measure, values, (before, after))

    @cached_property
    def _float_accuracy(self) -> float:
        return self._accuracy(_RealPorts(self.network, self.network.model))

    def _accuracy(self, engine: _RealPorts) -> float:
        """Return the top-1 accuracy, as `nncli evaluate` counts it."""
        grader, items = self.data.grader, self.data.held_items
        assert grader
        return fmean(grader.guess(grader.scores(x, engine), x.label, 0).in_top1 for x in items)

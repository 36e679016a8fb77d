"""One run of `nncli run`: its inputs, the tensors that it watches, its checks and its report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._api import load_network
from .._inputs import Inputs, Say
from .._inputs.labels import packed_labels, read_labels
from .._outputs import report
from .._outputs.results import Result, results_of
from .._writing.terminal import note
from .._writing.text import Document
from ..parsers import parse
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.network import InputError, TensorInfo, Value
from .options import Loader

if TYPE_CHECKING:
    from .._outputs.checks import FiniteCheck
    from ..runtime.network.file_tensors import FileTensor

# Runs for --max-ms go on for this long, within these bounds.
_TIMING_SECONDS = 0.5
_FEWEST_RUNS, _MOST_RUNS = 5, 100


@dataclass(frozen=True)
class Settings:
    labels: Path | None
    top: int
    min_score: float
    dumps: Sequence[str]
    stop_at: str | None
    check_finite: bool
    atol: float | None
    rtol: float | None
    max_ms: float | None


class Outcome(NamedTuple):
    document: Document
    # The outputs, and the dumped tensors that are not outputs too.
    outputs: dict[str, Result]
    dumped: dict[str, Result]


class Runner:
    """Every run starts from the state that the model was loaded in."""

    def __init__(self, model: str, loader: Loader, settings: Settings, cache: str | None) -> None:
        self._settings, self._cache = settings, cache
        self.dumps = settings.dumps
        self._labels = read_labels(settings.labels) if settings.labels else None
        self._request, self._options = loader.request(model), loader.options
        self._tracer = None
        if settings.dumps or settings.stop_at is not None or settings.check_finite:
            from ..runtime.profiling.tracing import Tracer

            patterns = [*settings.dumps, *["*"] * settings.check_finite]
            read = partial(parse, self._request)
            self._tracer = Tracer(read, self._options, patterns, settings.stop_at)
        self.model = (self._tracer or self._network).model

    @cached_property
    def _network(self) -> LoadedNetwork:
        return load_network(self._request, self._options, self._cache)

    def run(self, inputs: Inputs, expected: Sequence[str], say: Say = note) -> Outcome:
        settings, model = self._settings, self.model
        watcher = _Watcher(settings, inputs)
        start = perf_counter()
        with inputs.explaining_guesses():
            values = self._values(inputs, watcher)
        time_ms = (perf_counter() - start) * 1e3
        ports = zip(model.output_names, model.network.outputs, strict=True)
        outputs = results_of((name, values[name], tensor.info) for name, tensor in ports)
        dumped = {name: one for name, one in watcher.results().items() if name not in outputs}
        detections = self._detections(inputs, outputs)
        # A detector's scores are not those of classes, and a mask is described when it is drawn.
        labels_of = self.labels_of if detections is None else None
        document: Document = {
            "time_ms": time_ms,
            "inputs": inputs.describe(),
            "outputs": report.describe(outputs, labels_of, settings.top, say),
            "tensors": report.describe(dumped),
            "detections": detections,
            "segments": None,
            "checks": self._checks(inputs, outputs | dumped, expected, say),
        }
        if watcher.finite:
            document["checks"].insert(0, watcher.finite.verdict(outputs))
        if self._labels and detections is None:
            report.check_labels_fit(self._labels, outputs)
        return Outcome(document, outputs, dumped)

    def unload(self) -> None:
        """So that saving and showing the results can use the network's memory."""
        vars(self).pop("_network", None)

    def labels_of(self, output: str) -> list[str]:
        return self._labels or packed_labels(self.model, output)

    def _values(self, inputs: Inputs, watcher: _Watcher) -> dict[str, Value]:
        if self._tracer is None:
            self._network.reset()
            return self._network.run(inputs.feeds)
        try:
            return self._tracer.run(inputs.feeds, watcher)
        except InputError as error:
            raise watcher.finite.explain(error) if watcher.finite else error from None

    def _detections(self, inputs: Inputs, outputs: dict[str, Result]) -> list[Document] | None:
        if inputs.picture is None or all(one.stored.ndim < 2 for one in outputs.values()):
            return None
        from .._outputs import detections

        reals = {name: result.real for name, result in outputs.items()}
        candidates = detections.find_candidates(reals, self.model.format)
        if candidates is None:
            return None
        labels = max(map(self.labels_of, outputs), key=len)
        size, min_score = inputs.picture.seen_size, self._settings.min_score
        return detections.describe(candidates, size, labels, min_score)

    def _checks(
        self, inputs: Inputs, results: dict[str, Result], expected: Sequence[str], say: Say
    ) -> list[Document]:
        settings = self._settings
        if not expected and settings.max_ms is None:
            return []
        from .._outputs import checks

        verdicts = checks.check_expected(results, expected, settings.atol, settings.rtol, say)
        if settings.max_ms is not None:
            network = self._network  # watching tensors would slow it down
            seconds = _time(lambda: network.run(inputs.feeds))
            verdicts.append(
                checks.check_time(float(np.median(seconds)) * 1e3, len(seconds), settings.max_ms)
            )
        return verdicts

    def draw(self, inputs: Inputs, outcome: Outcome, path: Path) -> None:
        """A mask's classes are added to the document."""
        from .._outputs import drawing

        assert inputs.picture is not None
        (image, seen_size), document = inputs.picture, outcome.document
        if document["detections"] is not None:
            picture = drawing.draw_boxes(image, document["detections"])
        else:
            for name, result in outcome.outputs.items():
                classes = drawing.class_map(result.real, seen_size, self._settings.min_score)
                if classes is not None:
                    document["segments"] = drawing.describe_segments(classes, self.labels_of(name))
                    picture = drawing.draw_mask(image, classes, document["segments"])
                    break
            else:
                shapes = ", ".join(str(list(one.stored.shape)) for one in outcome.outputs.values())
                raise InputError(
                    f"there is nothing to draw: the outputs ({shapes}) are neither decoded boxes "
                    "with scores nor a mask"
                )
        drawing.save_picture(path, picture)
        note(f"Drew '{path}'.")


class _Watcher:
    """Keeps the tensors to dump, and shows all that it gets to the check for NaN."""

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        self._patterns = settings.dumps
        self._kept: dict[str, tuple[TensorInfo, list[Any]]] = {}
        self.finite: FiniteCheck | None = None
        if settings.check_finite:
            from .._outputs import checks

            self.finite = checks.FiniteCheck(inputs.feeds)

    def __call__(self, tensor: FileTensor, value: Value) -> None:
        name = tensor.name
        if self.finite:
            self.finite.see(name, value, tensor.source)
        if any(name == pattern or fnmatchcase(name, pattern) for pattern in self._patterns):
            self._kept.setdefault(name, (tensor.info, []))[1].append(value)

    def results(self) -> dict[str, Result]:
        """A tensor in a loop is a sequence of its turns."""
        return results_of(
            (name, turns if len(turns) > 1 else turns[0], info)
            for name, (info, turns) in self._kept.items()
        )


def _time(run: Callable[[], object]) -> list[float]:
    run()  # the first run plans
    seconds: list[float] = []
    while len(seconds) < _FEWEST_RUNS or (
        sum(seconds) < _TIMING_SECONDS and len(seconds) < _MOST_RUNS
    ):
        start = perf_counter()
        run()
        seconds.append(perf_counter() - start)
    return seconds

"""One run of `nncli run`: its inputs, the tensors that it watches, its checks and its report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._api import load_network
from .._inputs import Inputs, Say
from .._inputs.labels import configured_labels, packed_labels, read_labels
from .._inputs.names import unused_name
from .._outputs import report
from .._outputs.results import Result, results_of
from .._outputs.rows import row_of
from .._writing.terminal import note
from .._writing.text import Document
from ..parsers import parse
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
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
    pooling: str | None
    top: int
    min_score: float
    dumps: Sequence[str]
    stop_at: str | None
    check_finite: bool
    atol: float | None
    rtol: float | None
    max_ms: float | None


@dataclass(frozen=True)
class Saving:
    targets: Sequence[str]
    dequantize: bool
    draw: Path | None


class Outcome(NamedTuple):
    document: Document
    # The outputs, and the dumped tensors that are not outputs too.
    outputs: dict[str, Result]
    dumped: dict[str, Result]
    # The feeds of the next window.
    state: dict[str, Value]
    # The output that holds a vector for each text.
    embedding: str | None = None

    @property
    def results(self) -> dict[str, Result]:
        return self.outputs | self.dumped

    def row(self, file: str | None) -> Document:
        return row_of(file, self.document, self.outputs, self.dumped)


class Runner:
    def __init__(self, model: str, loader: Loader, settings: Settings, cache: str | None) -> None:
        self.settings, self._cache = settings, cache
        self._labels = read_labels(settings.labels) if settings.labels else None
        self._request, self._options = loader.request(model), loader.options
        self._tracer, self._stream = None, Stream()
        if settings.dumps or settings.stop_at is not None or settings.check_finite:
            from ..runtime.profiling.tracing import Tracer

            patterns = [*settings.dumps, *["*"] * settings.check_finite]
            read = partial(parse, self._request)
            self._tracer = Tracer(read, self._options, patterns, settings.stop_at)
        self.model = (self._tracer or self._network).model
        self._packed_labels = lru_cache(None)(partial(packed_labels, self.model))

    @cached_property
    def _network(self) -> LoadedNetwork:
        return load_network(self._request, self._options, self._cache)

    def run(
        self, inputs: Inputs, expected: Sequence[str], say: Say = note, keeps_state: bool = False
    ) -> Outcome:
        """From the state that the model was loaded in, unless it `keeps_state`."""
        settings, model, texts = self.settings, self.model, inputs.texts
        watcher = _Watcher(settings, inputs)
        start = perf_counter()
        with inputs.explaining_guesses():
            if texts:
                from .._outputs.texts import joined

                feeds = (inputs.feeds | batch for batch in texts.batches)
                values = joined((self._values(one, watcher, False) for one in feeds), texts)
            else:
                values = self._values(inputs.feeds, watcher, keeps_state)
        time_ms = (perf_counter() - start) * 1e3
        hidden = inputs.windows.hidden if inputs.windows else ()
        ports = zip(model.output_names, model.network.outputs, strict=True)
        outputs = results_of((n, values[n], tensor.info) for n, tensor in ports if n not in hidden)
        dumped = {name: one for name, one in watcher.results().items() if name not in outputs}
        detections = self._detections(inputs, outputs)
        embedding, about_texts = self._embed(inputs, outputs, say) if texts else (None, {})
        # A detector's scores, an embedding and a waveform are not the scores of classes.
        has_classes = not (
            detections is not None or embedding or self._gives_sound(inputs, outputs)
        )
        labels_of = partial(self.labels_of, inputs) if has_classes else None
        document: Document = {
            "time_ms": time_ms,
            "inputs": inputs.describe(),
            "outputs": report.describe(outputs, labels_of, settings.top, say),
            "tensors": report.describe(dumped),
            "detections": detections,
            "segments": None,
            "checks": self._checks(inputs, outputs | dumped, expected, say),
            **about_texts,
        }
        if watcher.finite:
            document["checks"].insert(0, watcher.finite.verdict(outputs))
        if self._labels and detections is None:
            report.check_labels_fit(self._labels, outputs)
        carried = inputs.windows.carried if inputs.windows else {}
        state = {name: values[output] for output, name in carried.items()}
        return Outcome(document, outputs, dumped, state, embedding)

    def rows_of(self, inputs: Inputs, outcome: Outcome) -> Iterator[Document]:
        """One for the run, or one for each of its texts."""
        file, document = next(map(str, inputs.files.values()), None), outcome.document
        if inputs.texts is None:
            yield outcome.row(file)
            return
        labels_of = None if outcome.embedding else partial(self.labels_of, inputs)
        shared = {key: document[key] for key in document if key not in ("texts", "similarities")}
        for item, about in enumerate(document["texts"]):
            outputs = {
                name: one._replace(stored=one.stored[item : item + 1]) if one.stored.ndim else one
                for name, one in outcome.outputs.items()
                if outcome.embedding in (name, None)
            }
            summaries = report.describe(outputs, labels_of, self.settings.top, lambda _: None)
            yield row_of(file, shared | about | {"outputs": summaries, "tensors": []}, outputs, {})

    def unload(self) -> None:
        """So that saving and showing the results can use the network's memory."""
        vars(self).pop("_network", None)

    def labels_of(self, inputs: Inputs, output: str) -> list[str]:
        folder = inputs.texts.folder if inputs.texts else None
        return self._labels or self._packed_labels(output) or configured_labels(folder)

    def _values(self, feeds: dict[str, Any], watcher: _Watcher, keeps: bool) -> dict[str, Value]:
        if not keeps:
            self._stream.reset()
        if self._tracer is None:
            return self._network.run(feeds, None, self._stream)
        try:
            return self._tracer.run(feeds, watcher, self._stream)
        except InputError as error:
            raise watcher.finite.explain(error) if watcher.finite else error from None

    def _gives_sound(self, inputs: Inputs, outputs: dict[str, Result]) -> bool:
        lengths = (inputs.windows.hop, inputs.windows.length) if inputs.windows else ()
        return all(
            one.stored.size in lengths and not self.labels_of(inputs, name)
            for name, one in outputs.items()
        )

    def _embed(
        self, inputs: Inputs, outputs: dict[str, Result], say: Say
    ) -> tuple[str | None, Document]:
        """An embedding joins the outputs. Its name is returned, with the document's part."""
        from .._outputs.embeddings import find_embedding
        from .._outputs.texts import describe

        texts, labels_of = inputs.texts, partial(self.labels_of, inputs)
        assert texts
        pooling = self.settings.pooling
        found = find_embedding(outputs, texts.lengths, labels_of, texts.folder, pooling, say)
        if found is None:
            return None, describe(texts, None, None)
        vectors = found.of(outputs[found.output], texts.lengths)
        name = unused_name("embedding", outputs) if found.pooling else found.output
        outputs.setdefault(name, Result(vectors, TensorInfo(vectors.dtype, vectors.shape)))
        return name, describe(texts, found, vectors)

    def _detections(self, inputs: Inputs, outputs: dict[str, Result]) -> list[Document] | None:
        if inputs.picture is None or all(one.stored.ndim < 2 for one in outputs.values()):
            return None
        from .._outputs import detections

        reals = {name: result.real for name, result in outputs.items()}
        candidates = detections.find_candidates(reals, self.model.format)
        if candidates is None:
            return None
        labels = max((self.labels_of(inputs, name) for name in outputs), key=len)
        size, min_score = inputs.picture.seen_size, self.settings.min_score
        return detections.describe(candidates, size, labels, min_score)

    def _checks(
        self, inputs: Inputs, results: dict[str, Result], expected: Sequence[str], say: Say
    ) -> list[Document]:
        settings = self.settings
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
                classes = drawing.class_map(result.real, seen_size, self.settings.min_score)
                if classes is not None:
                    labels = self.labels_of(inputs, name)
                    document["segments"] = drawing.describe_segments(classes, labels)
                    picture = drawing.draw_mask(image, classes, document["segments"])
                    break
            else:
                shapes = ", ".join(str(list(one.stored.shape)) for one in outcome.outputs.values())
                raise InputError(
                    f"there is nothing to draw: the outputs ({shapes}) are neither decoded boxes "
                    "with scores nor a mask"
                )
        drawing.save_picture(path, picture)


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
        """A tensor in a loop is a sequence of its iterations."""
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

"""Run one model under evaluation: rank the classes for each item, and keep count.

Items go through the same pipeline as in `nncli run`, so the accuracy is that of what a user gets.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._card import ModelCard
from .._card.scores import ranked
from .._inputs import InputRequest, Say
from .._inputs.contents import InputData, Text, is_prose
from .._pipeline import Engine, Outcome, Preparation, outcomes_of
from .._reading import decode, read_bytes
from .._running.engines import WatchingEngine
from .._tasks import Answer
from .._tasks.classes import Classes, Classification
from ..runtime.network import STRING, Array, Error, InputError
from .classes import match_classes
from .data import Item, LabelledData

if TYPE_CHECKING:
    from .._cluster import Cluster

_TOP = 5


class Guess(NamedTuple):
    # These are the true class and the best one, each in the data's first spelling if it has one.
    label: str
    predicted: str
    score: float
    in_top1: bool
    in_top5: bool
    time_ms: float


@dataclass
class Counts:
    items: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    in_top: int = 0
    # This counts each pair of a true class and a wrong guess.
    confused: Counter[tuple[str, str]] = field(default_factory=Counter)
    times_ms: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, guess: Guess) -> None:
        label = guess.label
        self.items[label] += 1
        self.right[label] += guess.in_top1
        self.in_top += guess.in_top5
        if not guess.in_top1:
            self.confused[label, guess.predicted] += 1
        self.times_ms.append(guess.time_ms)


class Grader:
    """A grader judges a model's scores by the items' labels.

    Its `card` must ask for the task of classes. `request` has the inputs that all items share.
    """

    def __init__(self, name: str, card: ModelCard, request: InputRequest, say: Say) -> None:
        self.name, self._card, self._preparation = name, card, Preparation(card, say)
        self.say, self._say = self._preparation.say, say
        self._shared = list(map(self._preparation.reader.ports.split, request.files))
        self.takes_text = bool(card.ids) or any(x.dtype == STRING for x in card.inputs.values())
        task = Classification.find(card, "sound" if "sound" in card.kinds() else "array", True)
        if task is None:
            raise InputError(f"'{name}' is no classifier: no output has a score for each class")
        self.task, self._output = task, task.output
        self._indices: dict[str, set[int]] = {}
        self._names: list[str] = []

    def scores(self, item: Item, engine: Engine) -> Array:
        samples = self._preparation.reader.of_sources(partial(self._sources, item))
        outcomes = outcomes_of(samples, self._preparation, engine)
        return mean_scores([outcome.sample.error or outcome.answer for outcome in outcomes])

    def _sources(self, item: Item) -> dict[str, InputData]:
        reader, content = self._preparation.reader, item.content
        if isinstance(content, Path) and self._card.ids and content.suffix.lower() == ".txt":
            text = decode(content, read_bytes(content))  # It is a document, and not a text a line.
            content = text if is_prose(text) else content
        if isinstance(content, Path):
            return reader.ports.assign([(None, content.absolute()), *self._shared], self.say)
        shared = reader.ports.assign(self._shared, self.say)
        return reader.with_texts(shared, iter([Text(content, item.pair)]))

    def find_classes(self, count: int, data: LabelledData) -> None:
        """Match the data's classes, after the first item. A failure here holds for every item."""
        if self._names:
            return
        stated, asked = self._card.labels(self._output, count), self._card.flags.labels
        if asked and not stated:
            raise InputError(
                f"there are {len(asked)} labels, but '{self.name}' scores {count} classes"
            )
        labels = stated.names if stated else []
        self._indices = match_classes(data.classes, labels, count, self._say)
        self._names = [label or str(at) for at, label in enumerate(labels or [""] * count)]
        for name, indices in reversed(self._indices.items()):
            for index in indices:
                self._names[index] = name

    def guess(self, scores: Array, label: str, seconds: float) -> Guess:
        names, true = self._names, self._indices[label]
        if len(scores) != len(names):
            raise InputError(
                f"'{self._output}' has {len(scores)} scores for it, and not {len(names)}"
            )
        if np.isnan(scores).any():
            return Guess(names[min(true)], "NaN", np.nan, False, False, seconds * 1e3)
        best = ranked(scores)[:_TOP].tolist()
        hits = best[0] in true, not true.isdisjoint(best)
        return Guess(names[min(true)], names[best[0]], float(scores[best[0]]), *hits, seconds * 1e3)


class Classifier(Grader):
    """A classifier is a model under evaluation, with its engine and its counts."""

    def __init__(
        self,
        name: str,
        engine: WatchingEngine,
        card: ModelCard,
        size: int,
        request: InputRequest,
        say: Say,
    ) -> None:
        super().__init__(name, card, request, say)
        self.size, self._engine, self.counts = size, engine, Counts()

    def outcomes(self, items: Iterable[Item], cluster: "Cluster | None") -> Iterator[Outcome]:
        """Yield the items' outcomes. Each item runs alone, so that its time is a latency."""
        preparation, reader = self._preparation, self._preparation.reader
        read = reader.undecoded if cluster else reader.of_sources
        streams = (read(partial(self._sources, item)) for item in items)
        if cluster is None:
            return chain.from_iterable(outcomes_of(x, preparation, self._engine) for x in streams)
        from .._cluster import RemotePipeline

        load = self._engine.loader(cluster.threads, cluster.is_local)
        remote = RemotePipeline(cluster, preparation, load)
        return remote.outcomes_of([sample] for samples in streams for sample in samples)

    def identity(self) -> tuple[object, ...]:
        return self._engine.identity(), self._preparation.identity()


def mean_scores(answers: Sequence[Answer | Error | MemoryError | None]) -> Array:
    """Return an item's scores. One of several windows or frames gets the mean of theirs."""
    total = np.zeros(1)
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
        if not isinstance(answer, Classes):
            raise InputError("it holds several items, and has one label")
        total = total + answer.scores
    scores: Array = total / len(answers)
    if len(scores) > 1:
        return scores
    if not 0 <= scores[0] <= 1:
        raise InputError(f"the only score, {scores[0]:.4g}, is not a probability")
    return np.array([1 - scores[0], scores[0]])

"""Measures how far a model's outputs are from the float model's, over many runs.

The error is the root mean square of the difference over the float output's standard deviation, for
the worst output. Dividing by the output's norm would let a constant offset, as logits often have,
hide the error. The task's own measure says what that error does to the answers.
"""

from collections.abc import Mapping
from enum import Enum
from math import inf, sqrt
from typing import Any

import numpy as np

from .._card import ModelCard
from .._comparison.tokens import kl_divergence
from .._tasks.classes import Classification
from ..runtime.network import Array
from .data import Dataset


class TaskMeasure(Enum):
    ACCURACY = "accuracy"
    AGREEMENT = "agreement"
    COSINE = "cosine"
    KL_DIVERGENCE = "kl_divergence"


def task_measure(card: ModelCard, data: Dataset) -> TaskMeasure:
    if card.decoder:
        return TaskMeasure.KL_DIVERGENCE
    if data.grader:
        return TaskMeasure.ACCURACY
    return TaskMeasure.AGREEMENT if isinstance(data.task, Classification) else TaskMeasure.COSINE


class _OutputSums:
    """These sums compare one output with the float model's."""

    def __init__(self) -> None:
        self.cosines = self._noise = self._mean = self._variation = 0.0
        self._count = 0

    def add(self, expected: Array, found: Array) -> None:
        if expected.dtype.kind in "OUS":  # Each that differs counts as wholly wrong.
            found = expected == found if expected.shape == found.shape else found[:0]
            expected = np.ones(len(expected))
        ours = expected.astype(np.promote_types(expected.dtype, np.float32), copy=False)
        theirs = found.astype(ours.dtype, copy=False) if ours.shape == found.shape else 0 * ours
        if not np.isfinite(ours.sum()):  # A masked score may be -inf.
            ours, theirs = ours[np.isfinite(ours)], theirs[np.isfinite(ours)]
        mean = float(ours.mean(dtype=float)) if ours.size else 0.0
        noise, variation, signal, power = (
            float(x @ x) for x in (ours - theirs, ours - mean, ours, theirs)
        )
        if not np.isfinite(noise):
            self._noise = inf
        elif signal * power:
            self.cosines += (signal + power - noise) / (2 * sqrt(signal * power))
        else:
            self.cosines += not noise
        # This is Chan's formula for the variance of two sets together.
        share = ours.size / max(self._count + ours.size, 1)
        self._variation += variation + (mean - self._mean) ** 2 * self._count * share
        self._mean += (mean - self._mean) * share
        self._noise, self._count = self._noise + np.nan_to_num(noise), self._count + ours.size

    @property
    def squared_error(self) -> float:
        """Return the squared error. An output that never varies is measured against its size."""
        reference = self._variation or self._mean**2 * self._count
        return float(self._noise / reference if reference else self._noise > 0)


class Deviation:
    """A deviation adds up the differences. A language model's KV cache is left out of it."""

    def __init__(self, card: ModelCard, data: Dataset) -> None:
        self._logits = card.decoder and card.decoder.logits
        self._scores = data.task.output if isinstance(data.task, Classification) else None
        # A lone score says yes above this.
        self._threshold = 0.5 * any(x.ending == "sigmoid" for x in card.outputs.values())
        reals = [name for name, output in card.outputs.items() if output.is_real]
        # Where there are real outputs, others such as an index only repeat them more coarsely.
        names = [self._logits] if self._logits else reals or list(card.outputs)
        self._sums = {name: _OutputSums() for name in names}
        self._runs = self._rows = 0
        self._agreed = self._divergence = 0.0

    @np.errstate(all="ignore")
    def add(self, expected: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        self._runs += 1
        for name, sums in self._sums.items():
            sums.add(_flat(expected[name]), _flat(found[name]))
        if judged := self._logits or self._scores:
            ours, theirs = (_rows_of(outputs[judged]) for outputs in (expected, found))
            self._rows += len(ours)
            if self._logits:
                self._divergence += sum(map(kl_divergence, ours, theirs))
            elif ours.shape[1] == 1:
                self._agreed += np.sum((ours > self._threshold) == (theirs > self._threshold))
            else:
                self._agreed += np.sum(ours.argmax(1) == theirs.argmax(1))

    @property
    def error(self) -> float:
        return sqrt(max(sums.squared_error for sums in self._sums.values()))

    @property
    def loss(self) -> float:
        """Return the measure that the search minimizes, to which independent noises add."""
        if self._logits:
            return self.value(TaskMeasure.KL_DIVERGENCE)
        return sum(sums.squared_error for sums in self._sums.values())

    def value(self, measure: TaskMeasure) -> float:
        """Return a measure that needs no labels."""
        if measure is TaskMeasure.COSINE:
            return min(sums.cosines for sums in self._sums.values()) / self._runs
        total = self._agreed if measure is TaskMeasure.AGREEMENT else self._divergence
        return inf if np.isnan(total) else float(total / max(self._rows, 1))


def _flat(value: Any) -> Array:
    if value is None or isinstance(value, list):
        return np.concatenate([np.ravel(item) for item in value]) if value else np.empty(0)
    return np.ravel(value)


def _rows_of(scores: Array) -> Array:
    """Return scores as a matrix, whose columns are their last axis that is longer than 1."""
    sizes = scores.shape[1:] or scores.shape
    return scores.reshape(-1, next((size for size in sizes[::-1] if size > 1), 1))

"""Convert an output's numbers into scores, by a softmax, a sigmoid or a calibration, and rank them.

The arithmetic that tasks and reports share is here, so that a report need not import a task.
"""

from dataclasses import dataclass

import numpy as np

from ..runtime.network import Array, ModelError
from ..runtime.network.model import Calibration

# A logarithm takes this in place of a score of 0.
_LEAST_SCORE = 1e-16


def softmax(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):  # An infinite logit gives NaN.
        powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def ranked(scores: Array) -> Array:
    """Return the indices, best first. Ties keep their order, and NaN comes last."""
    return np.argsort(-scores, kind="stable")


def unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


class Calibrator:
    """A calibrator applies a TFLite model's score calibration, as MediaPipe does."""

    def __init__(self, stated: Calibration) -> None:
        if stated.lines is None or stated.transformation == "unknown":
            raise ModelError("the model's score calibration is damaged, or its file is missing")
        self._stated = stated
        # The last row has no sigmoid. It stands for any class that the file does not reach.
        self._table = np.array([*map(_sigmoid_in, stated.lines), _sigmoid_in("")])

    def __call__(self, scores: Array, classes: Array | None = None) -> Array:
        """Calibrate scores. By default, a score's class is its index on the last axis."""
        classes = np.arange(scores.shape[-1]) if classes is None else classes
        rows = np.where((classes >= 0) & (classes < len(self._table)), classes, -1).astype(int)
        scale, slope, offset, least = self._table[rows].T
        values = raw = scores.astype(np.float64)
        if self._stated.transformation != "identity":
            values = np.log(raw.clip(min=_LEAST_SCORE))
        if self._stated.transformation == "inverse logistic":
            values -= np.log((1 - raw).clip(min=_LEAST_SCORE))
        return np.where(raw < least, self._stated.default, scale * sigmoid(slope * values + offset))


def _sigmoid_in(line: str) -> list[float]:
    """Return the scale, slope, offset and least score. An empty line gets the default score."""
    try:
        numbers = list(map(float, line.split(","))) if line.strip() else [0, 0, 0, np.inf]
    except ValueError:
        numbers = []
    if len(numbers) not in (3, 4):
        raise ModelError(f"the model's score calibration has the line '{line[:40]}'")
    return [*numbers, -np.inf][:4]


@dataclass(frozen=True)
class Scoring:
    # It is "softmax", "sigmoid", "calibration", or "none" to take the numbers as they are.
    function: str
    source: str
    # This tells whether the results lie between 0 and 1.
    gives_probabilities: bool
    calibrator: Calibrator | None = None

    def __call__(self, real: Array) -> Array:
        function = {"softmax": softmax, "sigmoid": sigmoid}.get(self.function, self.calibrator)
        return function(real.astype(np.float64)) if function else real

"""Chooses the next token from its logits: greedily, or by temperature, top-k and top-p.

A vocabulary is large enough that sorting it for each token would show in the decode speed. So top-k
only partitions it, and top-p sorts only the tokens that could be in the nucleus.
"""

from math import isfinite
from numbers import Integral

import numpy as np

from ..network import Array, InputError, ModelError

_NUMBER = int | float | np.integer | np.floating


class Sampler:
    """A sampler takes the likeliest token, unless a temperature, `top_k` or `top_p` is given."""

    def __init__(
        self,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> None:
        if temperature is None:
            temperature = float(top_p is not None or top_k is not None)
        if not (
            isinstance(temperature, _NUMBER) and isfinite(temperature) and float(temperature) >= 0
        ):
            raise InputError(f"the temperature must be a number from 0 up, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, _NUMBER) and 0 < float(top_p) <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        check_count("top_k", top_k, 1)
        check_count("the seed", seed, 0)
        self._temperature: float = float(temperature)
        self._top_p: float = 1.0 if top_p is None else float(top_p)
        self._top_k: int | None = top_k
        self._rng: np.random.Generator = np.random.default_rng(seed)

    def choose(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        best = int(logits.argmax())
        if not isfinite(logits[best]):  # If there is a NaN, argmax finds it.
            raise ModelError(f"the model gave a logit of {logits[best]}, so no token can be chosen")
        if not self._temperature:
            return best
        tokens = np.arange(len(logits))
        if self._top_k and self._top_k < len(logits):
            tokens = np.argpartition(-logits, self._top_k - 1)[: self._top_k]
        with np.errstate(all="ignore"):
            shares = np.exp((logits[tokens] - logits[best]).astype(float) / self._temperature)
        if self._top_p < 1:
            # Those below this share cannot add up to what is cut off, and need no sorting.
            wanted = self._top_p * shares.sum()
            likely = np.flatnonzero(shares >= (shares.sum() - wanted) / len(shares))
            likely = likely[np.argsort(-shares[likely], kind="stable")]
            likely = likely[: np.searchsorted(shares[likely].cumsum(), wanted) + 1]
            tokens, shares = tokens[likely], shares[likely]
        return int(self._rng.choice(tokens, p=shares / shares.sum()))


def check_count(name: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")

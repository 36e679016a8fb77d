"""Chooses the next token from its logits: greedily, or by a draw from a truncated distribution.

A vocabulary is large enough that sorting it for each token would show in the decode speed. So top-k
only partitions it, and top-p sorts only the tokens that could be in the nucleus.
"""

from math import exp, isfinite, log, sqrt

import numpy as np

from ..network import Array, ModelError
from .decoding import Decoding

_NEGLIGIBLE = 25


class Sampler:
    """A sampler takes the likeliest token, unless the decoding has a temperature."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self.rng = np.random.default_rng(decoding.seed)

    def choose(self, logits: Array) -> int:
        if not self._decoding.temperature:
            return likeliest(logits)
        tokens, shares = self.candidates(logits)
        return int(self.rng.choice(tokens, p=shares / shares.sum()))

    def candidates(self, logits: Array) -> tuple[Array, Array]:
        """Return the tokens that may be drawn, and their odds against the likeliest one."""
        decoding, tokens, top = self._decoding, np.arange(len(logits)), logits[likeliest(logits)]
        if decoding.top_k and decoding.top_k < len(logits):
            # They are put in order, or a rounding among the others could change what a seed draws.
            tokens = np.sort(np.argpartition(-logits, decoding.top_k - 1)[: decoding.top_k])
        with np.errstate(all="ignore"):
            shares = np.exp((logits[tokens] - top).astype(float) / decoding.temperature)
        if decoding.top_p < 1:
            # Those below this share cannot add up to what is cut off, and need no sorting.
            wanted = decoding.top_p * shares.sum()
            likely = np.flatnonzero(shares >= (shares.sum() - wanted) / len(shares))
            likely = likely[np.argsort(-shares[likely], kind="stable")]
            likely = likely[: np.searchsorted(shares[likely].cumsum(), wanted) + 1]
            tokens, shares = tokens[likely], shares[likely]
        for keep, setting, unset in (
            (_near_the_likeliest, decoding.min_p, 0),
            (_typical, decoding.typical_p, 1),
            (_above_epsilon, decoding.epsilon_cutoff, 0),
            (_above_eta, decoding.eta_cutoff, 0),
        ):
            if setting != unset:
                kept = keep(shares / shares.sum(), setting)
                tokens, shares = tokens[kept], shares[kept]
        return tokens, shares


def _near_the_likeliest(probabilities: Array, min_p: float) -> Array:
    return np.asarray(probabilities >= min_p * probabilities.max())


def _typical(probabilities: Array, mass: float) -> Array:
    """Mark the tokens whose surprisal is nearest to the entropy, until they have this mass."""
    surprisals = _surprisals(probabilities)
    distances = np.abs(surprisals - probabilities @ surprisals)
    order = np.argsort(distances)
    last = order.take(np.searchsorted(probabilities[order].cumsum(), mass), mode="clip")
    return np.asarray(distances <= distances[last])


def _above_epsilon(probabilities: Array, epsilon: float) -> Array:
    return np.asarray(probabilities >= min(epsilon, probabilities.max()))


def _above_eta(probabilities: Array, eta: float) -> Array:
    entropy = probabilities @ _surprisals(probabilities)
    return _above_epsilon(probabilities, min(eta, sqrt(eta) * exp(-entropy)))


def _surprisals(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.maximum(probabilities, np.finfo(float).tiny)))


def likeliest(logits: Array) -> int:
    best = int(logits.argmax())
    if not isfinite(logits[best]):  # If there is a NaN, argmax finds it.
        raise ModelError(f"the model gave a logit of {logits[best]}, so no token can be chosen")
    return best


def log_sum_exp(logits: Array) -> float:
    """Return what a softmax subtracts from the logits, to make them log-probabilities."""
    top = logits[likeliest(logits)]
    # All the others together are below float32's precision.
    likely = logits[logits >= top - _NEGLIGIBLE]
    return float(top) + log(np.exp(likely - top).sum())

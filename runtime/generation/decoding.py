"""The settings that say how tokens are chosen, and the rules that they put on the logits.

Each means what it does in transformers, and the rules apply in the same order.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np

from ..network import Array, InputError

# A processor gets the prompt with the answer so far, and edits the next token's logits in place.
LogitsProcessor: TypeAlias = Callable[[list[int], Array], object]


@dataclass(frozen=True)
class Decoding:
    """A decoding is how one answer is to be generated. By default it is greedy."""

    max_tokens: int | None = None
    stop_tokens: Collection[int] = ()
    # No stop token comes before the answer, or the prompt together with it, has so many tokens.
    min_tokens: int = 0
    min_length: int = 0

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    epsilon_cutoff: float = 0.0
    eta_cutoff: float = 0.0
    seed: int | None = None

    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalizes: bool = False

    # This divides the logit of each token of the prompt and the answer.
    repetition_penalty: float = 1.0
    # This multiplies the logit of each token that the encoder has read.
    encoder_repetition_penalty: float = 1.0
    # These are subtracted for each token of the answer: once, and for each time that it came.
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    # Each is added to the logit of a sequence's last token, where the text ends in its others.
    biases: Sequence[tuple[Sequence[int], float]] = ()
    suppress_tokens: Collection[int] = ()
    begin_suppress_tokens: Collection[int] = ()
    # These are by their position, which counts the prompt.
    forced_tokens: Mapping[int, int] = field(default_factory=dict)
    # An answer that reaches `max_tokens` ends in one of these.
    forced_last_tokens: Collection[int] = ()
    processors: Sequence[LogitsProcessor] = ()
    # Summing the answer's log-probability takes a softmax for each token.
    keeps_log_probability: bool = False
    # If the model's files ask for a way to decode that nncli lacks, this is the message for that.
    refusal: str | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in _COUNTS.items():
            value = getattr(self, name)
            if value is None and name in ("max_tokens", "top_k", "seed"):
                continue
            if not (isinstance(value, Integral) and least <= int(value) <= most):
                bounds = f"from {least} " + ("up" if most == inf else f"to {most}")
                raise InputError(f"{_title(name)} must be a whole number {bounds}, not {value!r}")
        for name, (is_valid, words) in _NUMBERS.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and abs(float(value)) < 1e30 and is_valid(value)):
                raise InputError(f"{_title(name)} must be {words}, not {value!r}")


_COUNTS = {
    "max_tokens": (0, inf),
    "min_tokens": (0, inf),
    "min_length": (0, inf),
    "top_k": (1, inf),
    "seed": (0, inf),
    "num_beams": (1, 256),
    "no_repeat_ngram_size": (0, inf),
    "encoder_no_repeat_ngram_size": (0, inf),
}
_NUMBERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "temperature": (lambda x: x >= 0, "a number from 0 up"),
    "top_p": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "min_p": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    "typical_p": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "epsilon_cutoff": (lambda x: 0 <= x < 1, "from 0 and below 1"),
    "eta_cutoff": (lambda x: 0 <= x < 1, "from 0 and below 1"),
    "length_penalty": (lambda x: abs(x) <= 16, "from -16 to 16"),
    "repetition_penalty": (lambda x: x > 0, "a number above 0"),
    "encoder_repetition_penalty": (lambda x: x > 0, "a number above 0"),
    "presence_penalty": (lambda x: True, "a number"),
    "frequency_penalty": (lambda x: True, "a number"),
}


def _title(name: str) -> str:
    return f"the {name}" if name in ("temperature", "seed") else name


class LogitsRules:
    """These are a decoding's rules for the answer to one prompt, of at most `count` tokens."""

    def __init__(self, decoding: Decoding, start: int, count: int, source: Sequence[int]) -> None:
        self._decoding, self._source = decoding, source
        self._start, self._end = start, start + count
        self._suppressed: Array | None = None
        # The answer begins after any tokens that are forced.
        self._begin = start
        while self._begin in decoding.forced_tokens:
            self._begin += 1

    def apply(self, tokens: list[int], logits: Array) -> None:
        """Edit the logits of the token that follows these, which are the prompt and the answer."""
        decoding, length = self._decoding, len(tokens)
        for (*before, last), bias in decoding.biases:
            if (
                last < len(logits)
                and len(before) < length
                and tokens[length - len(before) :] == before
            ):
                logits[last] += bias
        self._penalize(tokens, logits)
        banned = [
            *_continuations(tokens, tokens, decoding.no_repeat_ngram_size),
            *_continuations(self._source, tokens, decoding.encoder_no_repeat_ngram_size),
        ]
        if length < max(decoding.min_length, self._start + decoding.min_tokens):
            banned += decoding.stop_tokens
        _set(logits, banned, -inf)
        forced = [decoding.forced_tokens[length]] if length in decoding.forced_tokens else []
        if length == self._end - 1:
            forced = list(decoding.forced_last_tokens) or forced
        if forced:
            logits.fill(-inf)
            _set(logits, forced, 0)
        else:
            if self._suppressed is None:  # The vocabulary's size is known only now.
                self._suppressed = _within(logits, decoding.suppress_tokens)
            logits[self._suppressed] = -inf
            if length == self._begin:
                _set(logits, decoding.begin_suppress_tokens, -inf)
        for processor in decoding.processors:
            processor(tokens, logits)

    def _penalize(self, tokens: list[int], logits: Array) -> None:
        decoding = self._decoding
        _divide(logits, self._source, 1 / decoding.encoder_repetition_penalty)
        _divide(logits, tokens, decoding.repetition_penalty)
        if decoding.presence_penalty or decoding.frequency_penalty:
            counts = Counter(tokens[self._start :])
            times = np.array(list(counts.values()))
            logits[list(counts)] -= decoding.presence_penalty + decoding.frequency_penalty * times


def _divide(logits: Array, tokens: Sequence[int], penalty: float) -> None:
    """Divide these tokens' logits by a penalty, or multiply those that are negative."""
    if penalty != 1:
        seen = np.array(tokens, np.intp)
        seen = seen[seen < len(logits)]
        scores = logits[seen]
        logits[seen] = np.where(scores < 0, scores * penalty, scores / penalty)


def _continuations(text: Sequence[int], tokens: list[int], size: int) -> list[int]:
    """Return the tokens that would make the last few repeat one of the text's n-grams."""
    if not size or len(tokens) < size - 1:
        return []
    last = tokens[len(tokens) - size + 1 :]
    ends = range(size - 1, len(text))
    return [text[end] for end in ends if list(text[end - size + 1 : end]) == last]


def _set(logits: Array, tokens: Collection[int], value: float) -> None:
    if tokens:
        logits[_within(logits, tokens)] = value


def _within(logits: Array, tokens: Collection[int]) -> Array:
    """Return the tokens that have logits. A file may list others, which are passed over."""
    return np.array([token for token in tokens if 0 <= token < len(logits)], np.intp)

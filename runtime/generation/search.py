"""The searches for an answer: one token after another, or by beams.

A search says which sequences it needs the next logits of, and chooses tokens from those. It never
runs the model, so the scheduler is free to read the sequences of many searches together.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..network import Array
from .decoder import DecoderState
from .decoding import Decoding, LogitsRules
from .encoder import EncoderInput
from .sampling import Sampler, likeliest, log_sum_exp

Ending: TypeAlias = Literal["stop_token", "max_tokens", "context_length"]


@dataclass(eq=False)
class Hypothesis:
    """A hypothesis is a prompt and one answer so far. The scheduler has its state read them."""

    tokens: list[int]
    state: DecoderState | None = None
    log_probability: float = 0.0

    @property
    def logits(self) -> Array:
        assert self.state
        return self.state.logits


class Search(ABC):
    """A search looks for the answer to one prompt, within a context of `room` tokens."""

    def __init__(
        self,
        prompt: Sequence[int],
        decoding: Decoding,
        given: EncoderInput | None,
        room: int | None,
    ) -> None:
        self.given, self._decoding, self._start = given, decoding, len(prompt)
        self.hypotheses, self.width = [Hypothesis(list(prompt))], decoding.num_beams
        # These tokens are certain, and have yet to be taken.
        self.found: deque[int] = deque()
        self.cached_tokens, self.log_probability = 0, 0.0
        # The last token is never read, so it needs no room.
        most = 2**62 if room is None else room - len(prompt) + 1
        asked = most + 1 if decoding.max_tokens is None else int(decoding.max_tokens)
        self._count = min(asked, most)
        self._cut_by: Ending = "max_tokens" if asked <= most else "context_length"
        self.ending: Ending | None = None if self._count else self._cut_by
        self._rules = LogitsRules(decoding, len(prompt), self._count, given.tokens if given else ())
        self._sampler, self._stops = Sampler(decoding), frozenset(decoding.stop_tokens)

    @abstractmethod
    def advance(self) -> None:
        """Choose the next tokens, now that every hypothesis has its logits."""

    def _ending_at(self, length: int, stops: bool) -> Ending:
        """Return why an answer ends. A stop token that its limit has forced is no choice to end."""
        is_forced = length == self._count and self._decoding.forced_last_tokens
        return "stop_token" if stops and not is_forced else self._cut_by


class LogitsQuery(Search):
    """This search only reads the prompt, and keeps the logits that follow it."""

    logits: Array

    def advance(self) -> None:
        self.logits, self.ending = self.hypotheses[0].logits, "max_tokens"


class SingleSearch(Search):
    """This search follows one hypothesis, greedily or by sampling."""

    def advance(self) -> None:
        tokens, logits = self.hypotheses[0].tokens, self.hypotheses[0].logits
        self._rules.apply(tokens, logits)
        token = self._sampler.choose(logits)
        if self._decoding.keeps_log_probability:
            self.log_probability += float(logits[token]) - log_sum_exp(logits)
        if token in self._stops:
            self.ending = self._ending_at(len(tokens) + 1 - self._start, stops=True)
            return
        tokens.append(token)
        self.found.append(token)
        if len(tokens) - self._start == self._count:
            self.ending = self._cut_by


class _Continuation(NamedTuple):
    rank: float  # The greatest comes first.
    log_probability: float
    parent: Hypothesis
    token: int


class _Finished(NamedTuple):
    score: float
    log_probability: float
    answer: list[int]
    ending: Ending


class BeamSearch(Search):
    """This search keeps the likeliest few hypotheses, and ends as that of transformers does.

    With a temperature, it draws their continuations without replacement. The answer is known only
    at the end.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        decoding: Decoding,
        given: EncoderInput | None,
        room: int | None,
    ) -> None:
        super().__init__(prompt, decoding, given, room)
        self._finished: list[_Finished] = []

    def advance(self) -> None:
        beams, length = self._decoding.num_beams, len(self.hypotheses[0].tokens) + 1 - self._start
        # With so many, enough of them go on even if each hypothesis has every stop token.
        count = beams * max(2, 1 + len(self._stops))
        offers = [one for x in self.hypotheses for one in self._continuations(x, count)]
        offers.sort(key=lambda one: -one.rank)
        going: list[_Continuation] = []
        for at, one in enumerate(offers[:count]):
            stops = one.token in self._stops
            if not stops and length < self._count:
                going.append(one)
            elif at < beams:
                answer = one.parent.tokens[self._start :] + ([] if stops else [one.token])
                score = self._score(one.log_probability, length)
                ending = self._ending_at(length, stops)
                self._finished.append(_Finished(score, one.log_probability, answer, ending))
        self._finished = sorted(self._finished, key=lambda one: -one.score)[:beams]
        going = sorted(going, key=lambda one: -one.log_probability)[:beams]
        if going and self._may_improve(going[0].log_probability, length):
            self.hypotheses = _branched(going)
        else:
            _, self.log_probability, answer, ending = self._finished[0]
            self.found += answer
            self.ending = ending

    def _continuations(self, parent: Hypothesis, count: int) -> list[_Continuation]:
        decoding, scores = self._decoding, parent.logits - log_sum_exp(parent.logits)
        self._rules.apply(parent.tokens, scores)
        if decoding.temperature:
            tokens = self._sampler.candidates(scores)[0]
            scores = scores[tokens] / decoding.temperature
        else:
            tokens = np.arange(len(scores))
        if decoding.renormalizes:
            scores -= log_sum_exp(scores)
        ranks = scores = scores + np.float32(parent.log_probability)
        if decoding.temperature:  # The greatest after Gumbel noise are a draw without replacement.
            ranks = scores + self._sampler.rng.gumbel(size=len(scores))
        likeliest(ranks)  # It refuses logits that leave no token.
        best = np.argpartition(ranks, -count)[-count:] if count < len(ranks) else range(len(ranks))
        return [
            _Continuation(float(ranks[at]), float(scores[at]), parent, int(tokens[at]))
            for at in sorted(best)
            if ranks[at] > -np.inf
        ]

    def _score(self, log_probability: float, length: int) -> float:
        return float(log_probability / float(length) ** self._decoding.length_penalty)

    def _may_improve(self, best: float, length: int) -> bool:
        """Return whether the best hypothesis that goes on could still beat a finished one."""
        decoding = self._decoding
        if len(self._finished) < decoding.num_beams:
            return True
        if decoding.early_stopping == "never" and decoding.length_penalty > 0:
            length = self._count
        is_early = decoding.early_stopping is True
        return not is_early and self._score(best, length) > self._finished[-1].score


def _branched(continuations: list[_Continuation]) -> list[Hypothesis]:
    """Return their hypotheses. A parent's first child takes its state, and the others fork it."""
    children, parents = [], set[Hypothesis]()
    for _, log_probability, parent, token in continuations:
        state = parent.state
        if state and parent in parents:
            state = state.fork(len(state.tokens))
        parents.add(parent)
        children.append(Hypothesis([*parent.tokens, token], state, log_probability))
    return children

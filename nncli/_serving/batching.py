"""Let the texts of concurrent requests share a model's runs.

This is dynamic batching by flat combining: a thread that finds the model idle runs all the texts
that are waiting, its own and others'. No timer holds back a lone request, and batches grow with the
load. A long request waits again for each of its slices, so short ones get in between.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from threading import Condition
from typing import NamedTuple

from .._inputs import Sample
from .._pipeline import Outcome
from .call import ApiCall

_TEXTS_IN_SLICE, _TEXTS_IN_ROUND = 64, 128


class _Slice(NamedTuple):
    texts: Sequence[Sample]
    call: ApiCall
    outcomes: Future[list[Outcome]]


class TextBatcher:
    def __init__(self, run: Callable[[list[Sample]], Iterable[Outcome]]) -> None:
        self._run, self._round_ended = run, Condition()
        self._waiting, self._is_running = deque[_Slice](), False

    def outcomes_of(self, texts: Sequence[Sample], call: ApiCall) -> Iterator[Outcome]:
        for start in range(0, len(texts), _TEXTS_IN_SLICE):
            outcomes = Future[list[Outcome]]()
            self._waiting.append(_Slice(texts[start : start + _TEXTS_IN_SLICE], call, outcomes))
            while self._must_run(outcomes):
                try:
                    with call.processors:
                        self._run_round()
                finally:
                    with self._round_ended:
                        self._is_running = False
                        self._round_ended.notify_all()
            call.stop_if_left()
            yield from outcomes.result()

    def _must_run(self, outcomes: Future[list[Outcome]]) -> bool:
        """Wait until the outcomes are there, or else take the model once it is idle."""
        with self._round_ended:
            self._round_ended.wait_for(lambda: outcomes.done() or not self._is_running)
            if outcomes.done():
                return False
            self._is_running = True
            return True

    def _run_round(self) -> None:
        slices: list[_Slice] = []
        texts: list[Sample] = []
        while self._waiting and len(texts) < _TEXTS_IN_ROUND:
            one = self._waiting.popleft()
            if one.call.has_left.is_set():
                one.outcomes.cancel()
            else:
                slices.append(one)
                texts += one.texts
        try:
            outcomes = iter(list(self._run(texts)))
        except Exception as error:  # A text's own fault is in its outcome, so this is a bug.
            for one in slices:
                one.outcomes.set_exception(error)
        else:
            for one in slices:
                one.outcomes.set_result(list(islice(outcomes, len(one.texts))))

"""Run a request's samples through a pipeline, within the limits, while its client waits."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeAlias

from .._card import ModelCard
from .._inputs import Inputs, Sample
from .._inputs.contents import Text
from .._inputs.reader import Sources
from .._inputs.recordings import Recording
from .._inputs.sounds import Sound
from .._pipeline import Engine, Outcome, Preparation, outcomes_of
from ..runtime.network import STRING
from .batching import TextBatcher
from .call import ApiCall
from .replies import too_large

Outcomes: TypeAlias = Generator[Outcome, None, None]

_KEPT_VARIANTS = 16


class ServedPipeline:
    def __init__(self, card: ModelCard, engine: Engine) -> None:
        self.card, self.engine, self.preparation = card, engine, Preparation(card)
        self.preparation.say.is_first = False  # Otherwise it would keep what it has said.
        self.takes_text = card.has_tokenizer or any(x.dtype == STRING for x in card.inputs.values())
        self._batcher = TextBatcher(lambda texts: outcomes_of(texts, self.preparation, engine))
        self.with_flags = lru_cache(_KEPT_VARIANTS)(self._with_flags)

    def _with_flags(self, **changes: Any) -> "ServedPipeline":
        """Return the same loaded model with other flags, such as a request's language."""
        card = self.card
        changed = ModelCard(card.model, card.folder, replace(card.flags, **changes))
        return ServedPipeline(changed, self.engine)

    def outcomes(self, call: ApiCall, sources: Sources, with_parts: bool = False) -> Outcomes:
        """Yield the outcomes. The caller must close this, since it holds one of the processors."""
        with call.computing():
            samples = self._checked_samples(call, sources)
            first = next(samples)
            samples = chain([first], samples)
            # Texts that come with another input cannot join other requests' batches.
            if first.kind != "text" or len(first.sources) > 1 or self.card.flags.has_decoder:
                preparation = _AttendedPreparation(self.preparation, call)
                for outcome in outcomes_of(samples, preparation, self.engine, with_parts=True):
                    call.stop_if_left()
                    if with_parts or not outcome.is_partial:
                        yield outcome
                return
            texts = list(samples)
        yield from self._batcher.outcomes_of(texts, call)

    def _checked_samples(self, call: ApiCall, sources: Sources) -> Iterator[Sample]:
        """Return the samples, once it is known that all of them are within the limits.

        A small file can hold hours of sound or video, which must not be in memory at once. So such
        a file is decoded twice, which takes far less time than running it.
        """
        samples = self.preparation.reader.of_sources(sources)
        first = next(samples)
        is_kept = first.is_last and not isinstance(first.content, Recording)
        most = call.limits.max_samples
        for sample in chain([first], islice(samples, most - 1)):
            _check(sample, call)
        if not sample.is_last:
            raise too_large("there are over {} texts, frames or windows", most, "--max-samples")
        return iter([first]) if is_kept else self.preparation.reader.of_sources(sources)


def _check(sample: Sample, call: ApiCall) -> None:
    call.stop_if_left()
    if sample.error:
        raise sample.error
    content = sample.content
    if isinstance(content, Text):
        call.check_prompt(len(content.text) + len(content.pair or ""))
    elif isinstance(content, Sound):
        _check_seconds(content.window.end / content.rate, call)
    elif isinstance(content, Recording):
        for window in content.windows(content.rate * 10, content.rate * 10):
            _check_seconds(window.end / content.rate, call)


def _check_seconds(seconds: float, call: ApiCall) -> None:
    if seconds > (most := call.limits.max_seconds):
        raise too_large("the sound lasts over {} seconds", most, "--max-seconds")
    call.seconds_heard = seconds


class _AttendedPreparation(Preparation):
    """This view of a shared preparation makes no run's inputs once the client has left.

    That also stops Whisper between windows in which it hears no words, and so yields nothing.
    """

    def __init__(self, shared: Preparation, call: ApiCall) -> None:
        vars(self).update(vars(shared))
        self._call = call

    def inputs(self, pieces: Sequence[Sample]) -> Inputs:
        self._call.stop_if_left()
        return super().inputs(pieces)

"""Transcribe or translate speech with Whisper, by its sequential long-form decoding.

Each window is decoded with timestamps, which tell where the next one begins. As in transformers,
no window sees the text of the one before, which would let a mistake repeat itself.

Whisper makes up a few words for silence, and is often sure enough of them to pass its own test for
that. So a window is also left out if its sound is steady, and either faint or doubted by the model.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from .._card import ModelCard
from .._card.scores import softmax
from .._inputs import Sample, Say
from ..runtime.network import Array, InputError
from .task import Feed, Task
from .transcript import Transcript, TranscriptSegment

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder
    from .._inputs.spectrograms import SpectrogramWindow

# The model doubts a window if it gives "no speech" this probability.
_DOUBTED = 0.2


class Transcription(Task):
    name = "transcribe"
    order = 5
    takes = ("sound",)
    needs = "the folder of a Whisper model, with its encoder and decoder"
    hears_whole = generates = True

    def __init__(self, card: ModelCard) -> None:
        if card.flags.windows or card.flags.hop:
            raise InputError(
                "Whisper's timestamps place its windows; leave out --windows and --hop"
            )
        self._settings = settings = card.whisper
        self._language = settings.chosen_language(card.flags.language)
        asked = card.flags.task
        self._translates = asked == Translation.name if asked else settings.translates
        if self._translates and not settings.languages:
            raise InputError("this model knows only English; to translate, use a multilingual one")
        super().__init__(card, *settings.facts())

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        return cls(card) if card.flags.has_decoder and card.log_mel else None

    def generate(
        self, sample: Sample, model: EncoderDecoder, feed: Feed, say: Say
    ) -> Iterator[Transcript]:
        """Yield a transcript of each segment. Its text keeps any space that it begins with."""
        from .._inputs.spectrograms import SpectrogramReader
        from .timestamps import split_window

        spec = self.card.log_mel
        assert spec
        reader, language = SpectrogramReader(sample.content, spec), self._language
        while not reader.is_at_end:
            window = reader.window()
            feeds = feed(sample.holding(window.features))
            tokens, language = self._decode(window, feeds, model, language)
            if tokens is None:
                # A few words at the end of a silence are doubted too, so its end is heard again.
                reader.advance(window.frames - window.frames // 6 * (window.frames == spec.frames))
                continue
            found, frames = split_window(tokens, self._settings.first_timestamp, window.frames)
            for start, end, words in found:
                # What the model hears in the padding after the recording's end is made up.
                if start < window.frames and (text := model.text.decode(words)).strip():
                    first, last = (
                        spec.seconds(reader.start + min(x, window.frames)) for x in (start, end)
                    )
                    origin = sample.place._replace(start=first, end=last)
                    segment = TranscriptSegment(first, last, text.strip())
                    yield Transcript(text, language, [segment], place=origin)
            reader.advance(max(frames, 1))

    def whole(self, parts: Sequence[Any]) -> Transcript:
        text, language = "".join(one.text for one in parts), parts[0].language if parts else None
        return Transcript(text.strip(), language, [x for one in parts for x in one.segments])

    def _decode(
        self,
        window: SpectrogramWindow,
        feeds: dict[str, Array],
        model: EncoderDecoder,
        known: str | None,
    ) -> tuple[list[int] | None, str | None]:
        """Return a window's tokens and the language, which only a window with speech can settle.

        A steady window has no tokens, and one that fails Whisper's own test has None.
        """
        from .timestamps import TimestampRules

        is_steady = window.is_steady
        if is_steady and window.is_faint:
            return [], known
        settings, decoder = self._settings, model.language_model
        source, start = decoder.source(feeds), decoder.start_token
        # The start token alone is followed by the language, or by the sign for no speech.
        odds = softmax(decoder.logits([start], source))
        settings.check_fits(len(odds))
        if is_steady and odds[settings.no_speech] > _DOUBTED:
            return [], known
        may_be_silent = bool(odds[settings.no_speech] > settings.no_speech_threshold)
        language = known or max(settings.languages, key=lambda code: odds[settings.languages[code]])
        prompt = [start, *settings.prompt(language, self._translates)]
        rules = TimestampRules(settings, len(prompt), min(decoder.decoding.stop_tokens, default=0))
        decoding = replace(
            decoder.decoding,
            forced_tokens={},
            processors=[rules],
            keeps_log_probability=may_be_silent,
        )
        generation = decoder.start(prompt, decoding, source)
        tokens = list(generation)
        mean = generation.log_probability / (len(tokens) + 1)
        if may_be_silent and mean < settings.log_probability_threshold:
            return None, known
        return tokens, language


class Translation(Transcription):
    """This task has Whisper write English, whatever is spoken."""

    name = "translate"

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        return super().find(card, kind, is_asked) if is_asked else None

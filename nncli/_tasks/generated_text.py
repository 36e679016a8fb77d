"""Have an encoder-decoder write a text about an image, as TrOCR does, or about another text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from .._card import ModelCard
from .._inputs import Sample, Say
from .._writing.text import Document
from .task import Answer, Feed, Task

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder


@dataclass(eq=False)
class GeneratedText(Answer):
    """This answer is the `text` that a decoder has written. `stopped_by` tells why it ended."""

    text: str
    stopped_by: str | None = "stop_token"

    def to_json(self) -> list[Document]:
        return [{"generated_text": self.text}]

    def report_keys(self) -> Document:
        return {"stopped_by": self.stopped_by}

    def to_text(self) -> str:
        return f"{self}\n"

    def __str__(self) -> str:
        return self.text.strip()

    def csv_cells(self) -> Document:
        return {"answer": str(self)}


class TextGeneration(Task):
    name = "text"
    order = 6
    needs = "the folder of an encoder-decoder, such as TrOCR"
    generates = True

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        return cls(card) if card.flags.has_decoder and not card.log_mel else None

    def generate(
        self, sample: Sample, model: EncoderDecoder, feed: Feed, say: Say
    ) -> Iterator[Answer]:
        decoder = model.language_model
        source = decoder.source(feed(sample))
        generation = decoder.start([decoder.start_token], decoder.decoding, source)
        text = model.text.decode(list(generation))
        if generation.stopped_by != "stop_token":
            say("Warning: an answer was cut off at the most tokens that the model may write.")
        yield GeneratedText(text, generation.stopped_by, place=sample.place)

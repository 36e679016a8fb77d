"""Have an encoder-decoder write a text about an image, as TrOCR does, or about another text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from .._card import ModelCard
from .._inputs import Sample
from .._writing.text import Document
from .task import Answer, Feed, Task

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder


@dataclass(eq=False)
class GeneratedText(Answer):
    """This answer is the `text` that a decoder has written."""

    text: str

    def to_json(self) -> list[Document]:
        return [{"generated_text": self.text}]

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

    def generate(self, sample: Sample, model: EncoderDecoder, feed: Feed) -> Iterator[Answer]:
        decoder = model.language_model
        tokens = decoder.start(
            [decoder.start_token], decoder.decoding, decoder.source(feed(sample))
        )
        yield GeneratedText(model.text.decode(list(tokens)), place=sample.place)

"""Define what every task and every answer has.

The base classes are also the last resort: by themselves, they give a model's plain tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias, overload

from .._card import Fact, ModelCard
from .._card.labels import Labels
from .._inputs import Inputs, Sample, SampleOrigin, Say
from .._inputs.contents import Text
from .._inputs.tokens import Tokens, batch_shape, tokenize
from .._results import Result
from .._writing.cells import listed, quoted
from .._writing.terminal import shortened
from .._writing.text import Document
from ..runtime.network import Array, InputError

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder

# This makes the model's inputs for a piece.
Feed: TypeAlias = Callable[[Sample], dict[str, Array]]


@dataclass(kw_only=True, eq=False)
class Answer:
    """An answer is what a model says about one sample.

    `place` tells the sample's file, and its line, frame or time.
    """

    place: SampleOrigin = field(default=SampleOrigin(), repr=False)
    # This tells whether the outputs may be scores of classes, which a report then ranks.
    has_scores: ClassVar[bool] = False

    def to_json(self) -> Any:
        """Return lists and dicts in the shape that transformers' pipeline for this task gives."""
        raise NotImplementedError

    def __str__(self) -> str:
        raise NotImplementedError

    def table_rows(self) -> list[Document]:
        """Return the rows of the table that shows this answer, if one line does not do."""
        return []

    def csv_cells(self) -> Document:
        """Return the cells that this answer adds to a row of CSV."""
        return {}

    def report_keys(self) -> Document:
        """Return the keys that this answer sets in a report, besides `answer`."""
        return {}

    def beside(self, tested: Self) -> Document:
        """Return what a comparison shows of this answer and another model's."""
        return {"baseline": shortened(str(self), 200), "tested": shortened(str(tested), 200)}

    def change_in(self, tested: Self) -> str | None:
        """Say how another model's answer differs from this one, if by more than a close call."""
        return None


@dataclass(eq=False)
class Tensors(Answer, Mapping[str, Array]):
    """This answer is a model's outputs by name. Quantized ones are dequantized."""

    outputs: dict[str, Array]
    has_scores = True

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)

    def to_json(self) -> None:
        return None

    def __str__(self) -> str:
        return ", ".join(f"{name} {list(array.shape)}" for name, array in self.outputs.items())


@dataclass(eq=False)
class Series(Answer, Sequence[Answer]):
    """A series has an answer for each frame, window or line of a sample, or item of a batch."""

    answers: list[Answer]
    has_scores = True

    @overload
    def __getitem__(self, index: int) -> Answer: ...
    @overload
    def __getitem__(self, index: slice) -> list[Answer]: ...
    def __getitem__(self, index: int | slice) -> Answer | list[Answer]:
        return self.answers[index]

    def __len__(self) -> int:
        return len(self.answers)

    def to_json(self) -> list[Any]:
        return [answer.to_json() for answer in self.answers]

    def __str__(self) -> str:
        return ", ".join(map(str, self.answers))

    def table_rows(self) -> list[Document]:
        return [{"Item": item, "Answer": str(answer)} for item, answer in enumerate(self.answers)]

    def change_in(self, tested: Self) -> str | None:
        changes = (ours.change_in(theirs) for ours, theirs in zip(self, tested, strict=False))
        return next((f"for item {at}, {text}" for at, text in enumerate(changes) if text), None)


class Run(NamedTuple):
    """A run is one call of the model, on a piece that `Task.prepare` made."""

    piece: Sample
    inputs: Inputs
    # For a text, these have a batch of one.
    outputs: dict[str, Result]
    # This is where the text's tokens lie in them.
    span: slice = slice(None)


class Task:
    """A task cuts a sample into pieces, and makes an answer of the model's run on each."""

    name: ClassVar[str] = "tensors"
    # Tasks are tried in this order, and the first that finds its outputs is taken.
    order: ClassVar[int] = 100
    takes: ClassVar[tuple[str, ...]] = "image", "sound", "text", "array"
    # This says what the task looks for, to a user who asks for it in vain.
    needs: ClassVar[str] = ""
    # If this is true, a long recording is one sample, and not a sample for each window.
    hears_whole: ClassVar[bool] = False
    # If this is true, a decoder writes the answer, through `generate` and `whole`.
    generates: ClassVar[bool] = False

    def __init__(self, card: ModelCard, *facts: Fact) -> None:
        self.card, self.facts = card, list(facts)
        self.is_asked = False
        # If the answer is a tensor, this names it. A file that holds one tensor gets that.
        self.main_output: str | None = None

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        """Return the task if the card describes such a model. Being asked for needs less proof."""
        return cls(card)

    def prepare(self, sample: Sample, say: Say) -> Iterable[Sample]:
        if sample.kind != "text":
            return [sample]
        return [sample.holding(self._whole(sample.content, self.most_tokens))]

    def join(self, runs: Iterable[Run]) -> list[Run]:
        """Collect a sample's runs. A task that makes many may keep less of each."""
        return list(runs)

    def interpret(self, runs: Sequence[Run]) -> Answer:
        return Tensors({name: result.real for name, result in runs[0].outputs.items()})

    def generate(
        self, sample: Sample, model: EncoderDecoder, feed: Feed, say: Say
    ) -> Iterator[Answer]:
        """Yield the parts of the answer to a sample's one piece, as the decoder writes them."""
        raise NotImplementedError

    def whole(self, parts: Sequence[Any]) -> Answer:
        """Return the answer that some generated parts make up."""
        answer: Answer = parts[0]
        return answer

    def results(self, answer: Answer) -> dict[str, Result]:
        """Return what is reported and saved as further outputs."""
        return {}

    @cached_property
    def most_tokens(self) -> int | None:
        limit = self.card.text.limit
        return batch_shape(self.card)[1] or (limit.tokens if limit else None)

    def _whole(self, text: Text, most: int | None) -> Tokens:
        """Tokenize a text. One too long is refused, as an answer about its start may mislead."""
        tokens = tokenize(self.card, text, most)
        if most is None or len(tokens.indices) <= most:
            return tokens
        if not self.card.flags.truncate:
            raise InputError(
                f"the text is longer than the {most} tokens that the model takes; split it, or add "
                "--truncate to leave its end unread"
            )
        return tokens.cut_to(most, self.card.text.cuts_left)

    def _labels(self, output: str, classes: int | None) -> list[str]:
        """Return the names of an output's classes, and note where they come from."""
        names, source = self.card.labels(output, classes) or Labels([], "")
        if names:
            shown = listed(list(map(quoted, names[:3])) + names[3:])
            self.facts.append(Fact(output, "labels", shown, source))
        return names


def label_of(labels: Sequence[str], index: int) -> str:
    """Return a class's name, or LABEL_N as transformers does if it has none."""
    return (labels[index] if 0 <= index < len(labels) else "") or f"LABEL_{index}"

"""Find the named entities in a text, as transformers' "simple" aggregation groups them.

A long text is read in overlapping windows, and its tokens' tags are merged before they are grouped,
so that no entity is split at a window's edge.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._card import ModelCard, Output
from .._card.scores import softmax
from .._inputs import Sample, Say
from .._inputs.tokens import Tokens, tokenize_long
from .._writing.text import Document, json_line
from ..runtime.network import InputError
from .task import Answer, Run, Task, label_of

_OUTSIDE = "O"
_CLEAR_SCORE = 0.75


class Entity(NamedTuple):
    """An entity spans the characters `start` to `end`. `word` is as the tokenizer spells it."""

    label: str
    score: float
    word: str
    start: int
    end: int


@dataclass(eq=False)
class Entities(Answer):
    """This answer has the `entities` in the order of the text."""

    entities: list[Entity]

    def to_json(self) -> list[Document]:
        keys = "entity_group", "score", "word", "start", "end"
        return [dict(zip(keys, entity, strict=True)) for entity in self.entities]

    def __str__(self) -> str:
        return ", ".join(f"{one.word} ({one.label})" for one in self.entities) or "no entities"

    def table_rows(self) -> list[Document]:
        headings = "Entity", "Score", "Word", "Start", "End"
        return [dict(zip(headings, entity, strict=True)) for entity in self.entities]

    def csv_cells(self) -> Document:
        return {"answer": json_line(self.to_json()).rstrip()}

    def change_in(self, tested: Self) -> str | None:
        for ours, theirs, verb in ((self, tested, "lost"), (tested, self, "new")):
            for one in ours.entities:
                is_matched = any(
                    other.label == one.label and other.start < one.end and one.start < other.end
                    for other in theirs.entities
                )
                if one.score > _CLEAR_SCORE and not is_matched:
                    return f"the entity '{one.word}' ({one.label}) is {verb}"
        return None


class _Tag(NamedTuple):
    """A tag is the best label of one token, which is given by its index in the text's encoding."""

    token: int
    label: str
    score: float


class EntityRecognition(Task):
    name = "entities"
    order = 20
    takes = ("text",)
    needs = "an output with scores for each token"

    def __init__(self, card: ModelCard, output: Output) -> None:
        super().__init__(card)
        self._output, self._names = output, self._labels(output.name, output.shape[-1])

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        is_named = is_asked or card.head == "TokenClassification"
        for output in card.outputs.values():
            count = output.shape[-1] if output.is_real and len(output.shape) == 3 else None
            if count and (is_named or (not card.head and card.labels(output.name, count))):
                return cls(card, output)
        return None

    def prepare(self, sample: Sample, say: Say) -> Iterable[Sample]:
        if sample.content.pair is not None:
            raise InputError("entities are found in one text, and not in a pair")
        tokens = tokenize_long(self.card, sample.content)
        most = self.most_tokens or len(tokens.indices)
        return map(sample.holding, tokens.windows(most, most // 4))

    def interpret(self, runs: Sequence[Run]) -> Entities:
        tokens: Tokens = runs[0].piece.content
        groups: list[list[_Tag]] = []
        for tag in self._tags(runs):
            goes_on = groups and _kind(groups[-1][-1].label) == _kind(tag.label)
            if not goes_on or tag.label.startswith("B-"):
                groups.append([])
            groups[-1].append(tag)
        words, offsets = tokens.encoding.tokens, tokens.encoding.offsets
        tokenizer, entities = self.card.text.tokenizer, []
        unknown = getattr(tokenizer.model, "unk_token", None) or "<unk>"
        for group in (group for group in groups if group[0].label != _OUTSIDE):
            indices = [tag.token for tag in group]
            parts = [
                tokens.text.text[slice(*offsets[at])] if words[at] == unknown else words[at]
                for at in indices
            ]
            word = tokenizer.decoder.decode(parts) if tokenizer.decoder else " ".join(parts)
            label, score = group[0].label.split("-", 1)[-1], np.mean([tag.score for tag in group])
            start, end = offsets[indices[0]][0], offsets[indices[-1]][1]
            entities.append(Entity(label, float(score), word, start, end))
        return Entities(entities)

    def _tags(self, runs: Sequence[Run]) -> Iterator[_Tag]:
        """Tag each token, from the window that has the most text around it."""
        best: dict[int, tuple[int, _Tag]] = {}
        owners = runs[0].piece.content.encoding.sequence_ids
        for run in runs:
            real, indices = (
                run.outputs[self._output.name].real[0, run.span],
                run.piece.content.indices,
            )
            scores = real if self._output.ending == "softmax" else softmax(real.astype(np.float64))
            for at, (token, row) in enumerate(zip(indices, scores, strict=True)):
                margin = min(at, len(indices) - at)
                if owners[token] is not None and (token not in best or margin > best[token][0]):
                    label = label_of(self._names, int(row.argmax()))
                    best[token] = margin, _Tag(token, label, float(row.max()))
        return (best[token][1] for token in sorted(best))


def _kind(label: str) -> str:
    return label[2:] if label.startswith(("B-", "I-")) else label

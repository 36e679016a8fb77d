"""Answer a question with a span of its context, scored as transformers' pipeline does it.

A long context is read in overlapping windows, each with the whole question.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._card import ModelCard, Role
from .._card.scores import softmax
from .._inputs import Sample, Say
from .._inputs.tokens import Tokens, batch_shape, tokenize_long
from .._writing.text import Document
from ..runtime.network import InputError
from .task import Answer, Run, Task

# These are the window, its overlap and the longest answer, in tokens, that SQuAD's models know.
_WINDOW, _OVERLAP, _LONGEST_ANSWER = 384, 128, 15
# This many spans of each window are kept. Those that spell the same answer add up.
_CANDIDATES = 12
_CLEAR_SCORE = 0.6


@dataclass(eq=False)
class Span(Answer):
    """This answer is a span of the context: `answer` is context[start:end]."""

    answer: str
    score: float
    start: int
    end: int

    def to_json(self) -> Document:
        return {"score": self.score, "start": self.start, "end": self.end, "answer": self.answer}

    def __str__(self) -> str:
        return f"{self.answer} ({self.score:.2f})"

    def table_rows(self) -> list[Document]:
        return [{"Answer": self.answer, "Score": self.score, "Start": self.start, "End": self.end}]

    def csv_cells(self) -> Document:
        figures = {f"answer.{key}": getattr(self, key) for key in ("score", "start", "end")}
        return {"answer": self.answer, **figures}

    def change_in(self, tested: Self) -> str | None:
        is_changed = self.score > _CLEAR_SCORE and self.answer.lower() != tested.answer.lower()
        return f"the answer changes from {self} to {tested}" if is_changed else None


class QuestionAnswering(Task):
    name = "question"
    order = 10
    takes = ("text",)
    needs = "the outputs start_logits and end_logits"

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        return cls(card) if card.answers_questions else None

    def prepare(self, sample: Sample, say: Say) -> Iterable[Sample]:
        if not (sample.content.pair or "").strip():
            raise InputError(
                "this model answers a question about a context; give the question with --text and "
                "the context with --pair, or in Python a tuple of the two"
            )
        most = batch_shape(self.card)[1] or min(self.most_tokens or _WINDOW, _WINDOW)
        tokens = tokenize_long(self.card, sample.content)
        return map(sample.holding, tokens.windows(most, min(most // 2, _OVERLAP)))

    def interpret(self, runs: Sequence[Run]) -> Span:
        found: dict[str, Span] = {}
        for span in (span for run in runs for span in self._spans(run)):
            if (same := found.setdefault(span.answer.lower(), span)) is not span:
                same.score += span.score
        if not found:
            raise InputError("the context has no tokens")
        return max(found.values(), key=lambda span: span.score)

    def _spans(self, run: Run) -> Iterator[Span]:
        tokens: Tokens = run.piece.content
        encoding, context = tokens.encoding, str(tokens.text.pair)
        in_context = np.array(encoding.sequence_ids)[list(tokens.indices)] == 1
        # The first token stands for "no answer". It takes its share of the odds, but is not chosen.
        competes = in_context | (np.arange(len(in_context)) == 0)
        names = (self.card.outputs_with(role)[0].name for role in (Role.SPAN_START, Role.SPAN_END))
        logits = (run.outputs[name].real.ravel()[run.span].astype(np.float64) for name in names)
        starts, ends = (softmax(np.where(competes, x, -np.inf)) * in_context for x in logits)
        odds = np.tril(np.triu(np.outer(starts, ends)), _LONGEST_ANSWER - 1)
        for best in np.argsort(-odds, axis=None, kind="stable")[:_CANDIDATES].tolist():
            first, last = divmod(best, len(odds))
            if first <= last and in_context[first] and in_context[last]:
                # An answer is made of whole words.
                words = (encoding.token_to_word(tokens.indices[at]) for at in (first, last))
                (start, _), (_, end) = (encoding.word_to_chars(word, 1) for word in words)
                yield Span(context[start:end], float(odds[first, last]), start, end)

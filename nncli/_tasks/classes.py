"""Classify an image, a sound, a text or a pair of texts.

Any row of numbers could be scores. So this task is chosen only on evidence, such as labels, a final
softmax or the config's architecture, or when the user asks for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple, Self

import numpy as np

from .._card import Fact, ModelCard, Output, Role
from .._card.scores import ranked
from .._results import score_rows
from .._writing.text import Document
from ..runtime.network import Array, InputError
from .task import Answer, Run, Series, Task, label_of

# A class is clearly the better of two if it is this many times as likely, and leads by this much.
_CLEAR_RATIO, _CLEAR_LEAD = 1.5, 0.02


class Class(NamedTuple):
    id: int
    label: str
    score: float


@dataclass(eq=False)
class Classes(Answer):
    """This answer has the best classes in `top`, best first, and all the classes' `scores`."""

    top: list[Class]
    scores: Array = field(repr=False)
    _labels: Sequence[str] = field(default=(), repr=False)
    # It is "logits" or "probabilities" if the model gave those, and else "scores".
    _given: str = field(default="scores", repr=False)
    has_scores = True

    @property
    def label(self) -> str:
        return label_of(self._labels, self._best)

    @property
    def score(self) -> float:
        return float(self.scores[self._best])

    @property
    def _best(self) -> int:
        return int(ranked(self.scores)[0])

    def to_json(self) -> list[Document]:
        return [{"label": one.label, "score": one.score} for one in self.top]

    def __str__(self) -> str:
        if len(self.scores) == 1 and self.label == label_of((), 0):
            return f"{self.score:.4f}"
        return f"{self.label if self._labels else self._best} ({self.score:.2f})"

    def table_rows(self) -> list[Document]:
        return [
            {"Index": one.id, "Score": one.score} | ({"Label": one.label} if self._labels else {})
            for one in self.top
        ]

    def csv_cells(self) -> Document:
        return {"answer": self.label, "answer.score": self.score}

    def change_in(self, tested: Self) -> str | None:
        if len(self.scores) == 1:
            is_clear = self._given != "scores" and abs(self.score - 0.5) > 0.1
            is_changed = (self.score < 0.5) != (tested.score < 0.5)
            return (
                f"the score goes from {self.score:.2f} to {tested.score:.2f}"
                if is_clear and is_changed
                else None
            )
        ours, theirs = float(self.score), float(self.scores[tested._best])
        if self._given == "scores":  # Their scale is unknown, so they are judged as logits.
            is_clear = ours - theirs > max(log(_CLEAR_RATIO), float(self.scores.std()) / 10)
        else:
            least_lead = _CLEAR_LEAD if self._given == "probabilities" else 0
            is_clear = ours > _CLEAR_RATIO * theirs and ours - theirs > least_lead
        return f"the best class changes from {self} to {tested}" if is_clear else None


class Classification(Task):
    name = "classes"
    order = 60
    needs = "an output with a score for each class"

    def __init__(self, card: ModelCard, output: Output) -> None:
        super().__init__(card)
        self.output = output.name
        count = _count_of(output)
        scoring = card.scoring(output.name, count or 2)
        function = "as the model gives them" if scoring.function == "none" else scoring.function
        self.facts.append(Fact(output.name, "scores", function, scoring.source))
        self._labels(output.name, count)

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        states = card.carried(str(card.main_input), ()) if kind == "sound" else ()
        outputs = [one for name, one in card.outputs.items() if name not in states]
        rows = [one for one in outputs if _is_row(one, is_asked)]
        if card.flags.scores:
            rows = [one for one in rows if one.name == card.flags.scores]
        labelled = [one for one in rows if card.labels(one.name, _count_of(one))]
        named = [one for one in rows if one.role in (Role.LOGITS, Role.SCORES)]
        found = next((some[0] for some in (rows, labelled, named) if len(some) == 1), None)
        if found is None and is_asked and (rows or card.flags.scores):
            known = ", ".join(f"'{one.name}'" for one in outputs if _is_row(one, True))
            raise InputError(f"name the output that holds the scores with --scores: it has {known}")
        is_only = len(outputs) == 1
        if found and (is_asked or found in labelled or _is_evident(card, kind, found, is_only)):
            return cls(card, found)
        return None

    @classmethod
    def presume(cls, card: ModelCard) -> Self | None:
        """Return the task if the only output is a row of reals, and nothing speaks against it."""
        (output, *others) = card.outputs.values() or [None]
        if output is None or others or not (_is_row(output, False) and len(output.shape) in (1, 2)):
            return None
        is_other = output.role in (Role.EMBEDDING, Role.POOLED) or _is_signal(card, output)
        return None if is_other or _count_of(output) == 1 else cls(card, output)

    def interpret(self, runs: Sequence[Run]) -> Answer:
        ((piece, _, outputs, _),), card = runs, self.card
        real = outputs[self.output].real
        if (rows := score_rows(real if real.dtype.kind == "f" else real * 1.0)) is None:
            if self.is_asked:
                raise InputError(f"'{self.output}' is {list(real.shape)}, and no row of scores")
            return super().interpret(runs)
        count = rows.shape[1]
        scoring, stated = card.scoring(self.output, count), card.labels(self.output, count)
        labels = stated.names if stated else []
        given = "logits" if scoring.function in ("softmax", "sigmoid") else "probabilities"
        given = given if scoring.gives_probabilities else "scores"
        answers: list[Answer] = []
        # A fixed batch is filled with copies of an image or a sound.
        for scores in scoring(rows if piece.kind == "array" else rows[:1]):
            best = ranked(scores)[: card.flags.top].tolist()
            top = [Class(at, label_of(labels, at), float(scores[at])) for at in best]
            answers.append(Classes(top, scores, labels, given))
        if len(rows) > 1 and piece.kind != "array" and not np.allclose(rows, rows[0], 1e-2, 1e-2):
            if self.is_asked:
                raise InputError(f"'{self.output}' has {len(rows)} rows of scores for one sample")
            return super().interpret(runs)
        return answers[0] if len(answers) == 1 else Series(answers)


def _is_row(output: Output, is_asked: bool) -> bool:
    is_number = output.is_real or (is_asked and output.info.dtype.kind in "iu")
    sizes = output.shape[1:] or output.shape
    return is_number and not output.info.sequence and sum(size != 1 for size in sizes) <= 1


def _count_of(output: Output) -> int | None:
    sizes = output.shape[1:] or output.shape
    return None if output.info.shape is None else next((n for n in sizes if n != 1), 1)


def _is_evident(card: ModelCard, kind: str, output: Output, is_only: bool) -> bool:
    """Return whether an output without labels is, by all signs, a classifier's."""
    count = _count_of(output)
    if card.head.endswith("Classification") or output.metadata.calibration:
        return True
    if kind == "text" and card.outputs_with(Role.EMBEDDING):
        return False
    if output.role is Role.LOGITS and count:
        return count > 1 or kind == "text"
    if count in (None, 1) or output.role in (Role.EMBEDDING, Role.POOLED):
        return False
    if output.ending in ("softmax", "log softmax"):
        return True
    is_head = output.ending is not None and len(output.shape) == 2 and is_only
    return is_head and (kind == "image" or (kind == "sound" and not _is_signal(card, output)))


def _is_signal(card: ModelCard, output: Output) -> bool:
    """Return whether an output has an input's shape, and so is likely that input, rebuilt."""
    return any(output.shape == card.known(name) for name in card.inputs)

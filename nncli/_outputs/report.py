"""Collect the report on one sample, or on all the texts of one file.

Every format and gate reads this one report. Of many texts it keeps running summaries, and the
values only of tensors that are small or wanted, so that memory stays bounded.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from .._card import ASSUMED, ModelCard
from .._inputs.contents import Text
from .._inputs.samples import cause_of
from .._inputs.sounds import Sound
from .._pipeline import Outcome
from .._results import Result, stacked
from .._tasks import Answer, Series, Tensors
from .._writing.text import Document
from ..runtime.network import Error, InputError, check_limit
from .summaries import Summary, check_labels_fit, in_words

# A row holds all the values of an output up to this size, as of an embedding.
MOST_VALUES = 4096


class _Tensor:
    """This is an output or a dumped tensor. Its values are kept while few, or if wanted."""

    def __init__(self, name: str, first: Result, is_wanted: bool) -> None:
        self.name, self.summary, self._is_wanted = name, Summary(name, first), is_wanted
        self._parts: list[Result] = []
        self._bytes = 0

    def add(self, result: Result) -> None:
        self.summary.add(result)
        if self._parts and not (self._is_wanted or self.is_small):
            del self._parts[1:]
            return
        self._bytes += result.stored.nbytes
        check_limit("tensor_bytes", self._bytes, f"keeping '{self.name}' for all the texts")
        self._parts.append(result)

    @property
    def is_small(self) -> bool:
        return prod(self.summary.shape or ()) <= MOST_VALUES

    def result(self) -> Result:
        return stacked(self.name, self._parts)


class Report:
    """A report has the answers, tensors and verdicts of one sample, or of many texts if it `joins`.

    `is_wanted` tells which tensors must be kept whole.
    """

    def __init__(
        self, card: ModelCard, first: Outcome, is_wanted: Callable[[str], bool], joins: bool
    ) -> None:
        self._card, self._is_wanted, self.joins = card, is_wanted, joins
        self.sample, self.first = first.sample, first
        self.answers: list[Answer] = []
        self.texts: list[Document] = []
        self.checks: list[Document] = []
        self._outputs: dict[str, _Tensor] = {}
        self._dumped: dict[str, _Tensor] = {}
        self._seconds = 0.0
        self.add(first)

    def add(self, outcome: Outcome) -> None:
        sample = outcome.sample
        if self.sample.error:
            return
        if outcome.answer is None:
            assert sample.error
            where = (
                f"line {sample.place.line} of '{sample.place.file}'" if sample.place.line else ""
            )
            where = where or f"text {sample.index + 1}"
            needs_origin = self.joins and sample.is_part and isinstance(sample.content, Text)
            self.fail(
                InputError(f"{where}: {cause_of(sample.error)}") if needs_origin else sample.error
            )
            return
        try:
            self._add_tensors(outcome, outcome.answer)
        except (Error, MemoryError) as error:
            self.fail(error)
            return
        self.answers.append(outcome.answer)
        self._seconds += outcome.seconds
        # Of the checks that each run makes, one failure says more than any number of passes.
        self.checks = sorted(self.checks + outcome.checks, key=lambda one: one["passed"])[:1]
        if isinstance(text := sample.content, Text):
            pair = {} if text.pair is None else {"pair": text.pair}
            self.texts.append({"text": text.text, **pair, "tokens": outcome.tokens})

    def _add_tensors(self, outcome: Outcome, answer: Answer) -> None:
        card, outputs = self._card, outcome.outputs
        main = outcome.task.main_output if outcome.task else None
        if card.flags.labels and answer.has_scores and not self.answers:
            check_labels_fit(card, outputs)
        ranks = answer.has_scores and not _gives_sound(card, outcome)
        dumped = {n: stacked(n, parts) for n, parts in outcome.dumped.items() if n not in outputs}
        for tensors, results in ((self._outputs, outputs), (self._dumped, dumped)):
            for name, result in results.items():
                if name not in tensors:
                    tensors[name] = _Tensor(name, result, self._is_wanted(name) or name == main)
                tensors[name].add(result)
                if ranks and tensors is self._outputs:
                    tensors[name].summary.rank(result, card, len(outputs) == 1, len(self.answers))

    def fail(self, error: Error | MemoryError) -> None:
        self.sample = replace(self.sample, error=error)
        self.answers, self.texts, self.checks = [], [], []
        self._outputs, self._dumped = {}, {}
        vars(self).pop("document", None)

    @property
    def answer(self) -> Answer | None:
        return Series(self.answers) if self.answers[1:] else next(iter(self.answers), None)

    @property
    def has_passed(self) -> bool:
        return all(check["passed"] for check in self.checks)

    @cached_property
    def results(self) -> dict[str, Result]:
        """Return the outputs and dumped tensors. Of many texts, only the wanted ones are whole."""
        return {name: one.result() for name, one in (self._outputs | self._dumped).items()}

    @cached_property
    def document(self) -> Document:
        """Return all but the answer, which is slow to write out, and which no table needs."""
        first, is_done = self.first, not self.sample.error
        facts = [*first.inputs.facts, *(first.task.facts if first.task else ())] * is_done
        # A row for one text has its embedding, and not the vector of each token.
        main = first.task.main_output if first.task and self.texts and not self.joins else None
        outputs = [one for name, one in self._outputs.items() if main in (name, None)]
        document = {
            "task": first.task.name if first.task and is_done else None,
            "assumed": [f"{fact.name}: {fact.value}" for fact in facts if fact.source == ASSUMED],
            "time_ms": self._seconds * 1e3 if is_done else None,
            "inputs": first.inputs.describe() if is_done else [],
            "outputs": [one.summary.describe() for one in outputs],
            "tensors": [one.summary.describe() for one in self._dumped.values()],
            "detections": None,
            "segments": None,
            "checks": self.checks,
            **({"embedding": None} if self.texts else {}),
            **(self.answers[0].report_keys() if self.answers else {}),
        }
        if self.answers and isinstance(self.answers[0], Tensors):
            document["task"] = "tensors"
        return document

    def with_answer(self) -> Document:
        answer = self.answer
        is_plain = answer is None or isinstance(self.answers[0], Tensors)
        return {"answer": None if answer is None or is_plain else answer.to_json(), **self.document}

    def alone(self, model: str) -> Document:
        """Return the JSON of a run that has only this report."""
        document = {"model": model, **self.with_answer()}
        if self.texts:
            from .similarities import describe_texts

            document |= describe_texts(self.texts, self.answers)
        return document

    def origin(self) -> Document:
        """Return the file and, if the report is on a part of that, which part."""
        origin = self.sample.place._asdict()
        is_part = self.sample.is_part and not self.joins
        return {k: x for k, x in origin.items() if k == "file" or (is_part and x is not None)}

    def row(self) -> Document:
        row = {**self.origin(), "error": self.sample.error and cause_of(self.sample.error)}
        if isinstance(text := self.sample.content, Text) and not self.joins:
            row |= self.texts[0] if self.texts else {"text": text.text}
        elif self.texts:
            row["texts"] = self.texts
        row |= self.with_answer()
        for key in ("outputs", "tensors"):
            row[key] = [{**one, "values": self._values(one["name"])} for one in row[key]]
        return row

    def _values(self, name: str) -> np.ndarray | None:
        return self.results[name].real if (self._outputs | self._dumped)[name].is_small else None

    def in_one_line(self) -> str:
        if self.sample.error:
            return f"Error: {cause_of(self.sample.error)}"
        if failed := [check["message"] for check in self.checks if not check["passed"]]:
            return f"Failed: {'; '.join(failed)}"
        if not isinstance(self.answers[0], Tensors):
            return str(self.answer)
        outputs = self.document["outputs"]
        best = (output["top"][0] for output in outputs if output["top"])
        named = ", ".join(f"{one['label'] or one['index']} ({one['score']:.2f})" for one in best)
        return named or "; ".join(map(in_words, outputs))


def reports_of(
    outcomes: Iterable[Outcome],
    card: ModelCard,
    is_wanted: Callable[[str], bool],
    joins_texts: bool,
) -> Iterator[Report]:
    """Yield a report for each outcome, or one for a file's texts, up to the first error."""
    report = None
    for outcome in outcomes:
        joins = joins_texts and outcome.sample.kind == "text"
        if not (joins and outcome.sample.index):
            report = Report(card, outcome, is_wanted, joins)
        elif report:
            report.add(outcome)
        if report and (outcome.sample.is_last or report.sample.error or not joins):
            yield report
            report = None


def _gives_sound(card: ModelCard, outcome: Outcome) -> bool:
    """Return whether the outputs are waveforms, which are rows too but have no best classes."""
    sound = outcome.sample.content
    lengths = sound.windowing[:2] if isinstance(sound, Sound) and sound.windowing else ()
    outputs = outcome.outputs.items()
    return all(one.stored.size in lengths and not card.labels(name) for name, one in outputs)

"""Run each item on every model, and keep what the report needs.

An item that fails on one model counts for none, so that all are measured on the same items. Each
item gives a row, and the counts are made from the rows, so saved ones can stand for their runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, tee
from statistics import fmean
from typing import TYPE_CHECKING

from .._inputs.samples import cause_of
from .._pipeline import Outcome, of_next_item
from .._writing.progress import with_progress
from .._writing.row_files import RowFile
from .._writing.text import Document
from ..runtime.network import Error, InputError
from .classifier import Classifier, Guess, mean_scores
from .data import Item, LabelledData

if TYPE_CHECKING:
    from .._cluster import Cluster


@dataclass
class Evaluation:
    classifiers: list[Classifier]
    data: LabelledData
    row_file: RowFile | None
    errors: list[Document] = field(default_factory=list)
    differences: list[Document] = field(default_factory=list)
    _done: int = 0

    def resume(self) -> None:
        """Count the rows that an interrupted run saved, which must be those of the first items."""
        assert self.row_file
        items, path = self.data.items(), self.row_file.partial
        for row in self.row_file.saved_rows():
            where, item = f"row {self._done + 1} of '{path}'", next(items, None)
            if item is None or any(row.get(key) != x for key, x in _about(item).items()):
                raise InputError(
                    f"{where} is not for the item that comes there now. Restore the data, or leave "
                    "out --resume"
                )
            try:
                self._count(row)
            except (KeyError, TypeError, ValueError):
                raise InputError(f"{where} is damaged") from None
        self.row_file.go_on_after(self._done)

    def run(self, cluster: "Cluster | None") -> None:
        items, *copies = tee(islice(self.data.items(), self._done, None), len(self.classifiers) + 1)
        streams = [x.outcomes(y, cluster) for x, y in zip(self.classifiers, copies, strict=True)]
        is_whole = False
        try:
            for item in with_progress(items, self.data.classes.total() - self._done):
                self._count(row := self._row(item, streams))
                if self.row_file:
                    self.row_file.add(row)
            is_whole = True
        finally:
            if self.row_file:
                self.row_file.finish(is_whole)
        for classifier in self.classifiers:
            classifier.say.finish()
        if not self.classifiers[0].counts.items:
            first = self.errors[0]
            raise InputError(
                f"no item could be run. The first, '{first['item']}': {first['error']}"
            )

    def _row(self, item: Item, streams: list[Iterator[Outcome]]) -> Document:
        guesses, failures = [], []
        for classifier, stream in zip(self.classifiers, streams, strict=True):
            guess = self._guess(classifier, item, of_next_item(stream))
            if isinstance(guess, Guess):
                guesses.append(guess._asdict())
            else:
                failures.append({"model": classifier.name, "error": cause_of(guess)})
        return _about(item) | (failures[0] if failures else {"error": None, "predictions": guesses})

    def _guess(
        self, classifier: Classifier, item: Item, outcomes: Iterator[Outcome]
    ) -> Guess | Error | MemoryError:
        # The outcomes are taken outside the `try`, since a lost cluster is no fault of the item's.
        parts = [(x.sample.error or x.answer, x.seconds) for x in outcomes]
        try:
            scores = mean_scores([answer for answer, _ in parts])
        except (Error, MemoryError) as error:
            return error
        classifier.find_classes(len(scores), self.data)
        try:
            return classifier.guess(scores, item.label, fmean(seconds for _, seconds in parts))
        except Error as error:
            return error

    def _count(self, row: Document) -> None:
        if row["error"]:
            self.errors.append(row)
        else:
            guesses = [Guess(**x | {"score": float(x["score"])}) for x in row["predictions"]]
            for classifier, guess in zip(self.classifiers, guesses, strict=True):
                classifier.counts.add(guess)
            if len({guess.predicted for guess in guesses}) > 1:
                found = [{"label": guess.predicted, "score": guess.score} for guess in guesses]
                about = {"item": row["item"], "label": row["label"]}
                self.differences.append({**about, "predictions": found})
        self._done += 1


def _about(item: Item) -> Document:
    return {"item": str(item.content), "label": item.label}

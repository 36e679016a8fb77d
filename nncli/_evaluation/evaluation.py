"""Run each item on every model, and keep what the report needs.

An item that fails on one model counts for none, so that all are measured on the same items.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._inputs.samples import cause_of
from .._writing.text import Document
from ..runtime.network import Error, InputError
from .classifier import Classifier, Guess
from .data import Item, LabelledData


@dataclass
class Evaluation:
    classifiers: list[Classifier]
    data: LabelledData
    errors: list[Document] = field(default_factory=list)
    differences: list[Document] = field(default_factory=list)

    def run(self, items: Iterable[Item]) -> None:
        for item in items:
            self._add(item)
        for classifier in self.classifiers:
            classifier.say.finish()
        if not self.classifiers[0].counts.items:
            first = self.errors[0]
            raise InputError(
                f"no item could be run. The first, '{first['item']}': {first['error']}"
            )

    def _add(self, item: Item) -> None:
        guesses = []
        for classifier in self.classifiers:
            if (guess := self._guess(classifier, item)) is None:
                return
            guesses.append(guess)
        for classifier, guess in zip(self.classifiers, guesses, strict=True):
            classifier.counts.add(guess)
        if len({guess.name for guess in guesses}) > 1:
            found = [{"label": guess.name, "score": guess.score} for guess in guesses]
            self.differences.append({**_about(item), "predictions": found})

    def _guess(self, classifier: Classifier, item: Item) -> Guess | None:
        try:
            scores = classifier.scores(item)
        except (Error, MemoryError) as error:
            self._failed(classifier, item, error)
            return None
        classifier.find_classes(len(scores), self.data)
        try:
            return classifier.guess(scores, item.label)
        except Error as error:
            self._failed(classifier, item, error)
            return None

    def _failed(self, classifier: Classifier, item: Item, error: Error | MemoryError) -> None:
        self.errors.append({**_about(item), "model": classifier.name, "error": cause_of(error)})


def _about(item: Item) -> Document:
    return {"item": str(item.content), "label": item.label}

"""Runs each item on every model, and keeps what the report needs."""

from dataclasses import dataclass, field

from .._inputs.folder_input import cause_of
from .._writing.text import Document
from ..runtime.network import Error
from .classifier import Classifier, Guess
from .data import Item, LabelledData


@dataclass
class Evaluation:
    """An item that fails on one model counts for none, so that all are measured on the same."""

    classifiers: list[Classifier]
    data: LabelledData
    # The user's class names, and the name of the output that holds the scores.
    labels: list[str] | None
    output: str | None
    errors: list[Document] = field(default_factory=list)
    differences: list[Document] = field(default_factory=list)

    def add(self, item: Item) -> None:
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
            inputs = classifier.read(item)
            scores = classifier.run(inputs)
        except (Error, MemoryError) as error:
            self._failed(classifier, item, error)
            return None
        classifier.find_classes(inputs, scores, self.data, self.labels, self.output)
        try:
            return classifier.guess(inputs, scores, item.label)
        except Error as error:
            self._failed(classifier, item, error)
            return None

    def _failed(self, classifier: Classifier, item: Item, error: Error | MemoryError) -> None:
        self.errors.append({**_about(item), "model": classifier.name, "error": cause_of(error)})


def _about(item: Item) -> Document:
    return {"item": str(item.content), "label": item.label}

"""One model under evaluation: it ranks the classes for each item, and keeps count."""

import re
from array import array
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .._inputs import InputRequest, Inputs, Say, gather_inputs
from .._inputs.contents import decode, is_prose, read_bytes
from .._inputs.folder_input import Notes
from .._inputs.labels import configured_labels, packed_labels
from .._inputs.names import text_ports
from .._outputs.report import fitted_labels, scores_of
from .._outputs.results import results_of
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.network import STRING, Array, InputError
from .classes import match_classes
from .data import Item, LabelledData

_TOP = 5


class Guess(NamedTuple):
    # The true class and the best one, each in the data's first spelling if it has one.
    label: str
    name: str
    score: float
    is_right: bool
    is_in_top: bool


@dataclass
class Counts:
    items: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    in_top: int = 0
    # By the true class and the guess.
    confused: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, guess: Guess) -> None:
        label = guess.label
        self.items[label] += 1
        self.right[label] += guess.is_right
        self.in_top += guess.is_in_top
        if not guess.is_right:
            self.confused[label, guess.name] += 1


class _Classes(NamedTuple):
    output: str
    indices: dict[str, set[int]]
    names: list[str]


class Classifier:
    def __init__(
        self, name: str, network: LoadedNetwork, size: int, request: InputRequest, say: Say
    ) -> None:
        self.name, self.size, self.say = name, size, Notes(say)
        self._network, self._request, model = network, request.for_model(name), network.model
        self._ports = text_ports(model)
        self.takes_text = bool(self._ports) or any(x.dtype == STRING for x in model.network.inputs)
        self._classes: _Classes | None = None
        self.counts, self.seconds = Counts(), array("f")

    def read(self, item: Item) -> Inputs:
        content, request = item.content, self._request
        if isinstance(content, Path) and self._ports and content.suffix.lower() == ".txt":
            text = decode(content, read_bytes(content))  # a document, and not a text on each line
            content = text if is_prose(text) else content
        if isinstance(content, str):
            request = replace(request, texts=[content])
        else:
            request = replace(request, files=[str(content.absolute()), *request.files])
        return gather_inputs(self._network.model, request, self.say)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        """The outputs that can be scores, each as [items, classes]."""
        network, model = self._network, self._network.model
        network.reset()
        start = perf_counter()
        with inputs.explaining_guesses():
            values = network.run(inputs.feeds)
        self.seconds.append(perf_counter() - start)
        ports = zip(model.output_names, model.network.outputs, strict=True)
        found = {}
        for name, result in results_of((n, values[n], t.info) for n, t in ports).items():
            real = result.real
            if real.dtype.kind == "f" and real.size == 1:
                found[name] = real.reshape(1, 1)
            elif real.dtype.kind in "fiu" and (scores := scores_of(real * 1.0)) is not None:
                found[name] = scores
        return found

    def find_classes(
        self,
        inputs: Inputs,
        scores: dict[str, Array],
        data: LabelledData,
        labels: list[str] | None,
        output: str | None,
    ) -> None:
        """From the first item's results. A failure here holds for every item."""
        if self._classes:
            return
        model, folder = self._network.model, inputs.texts.folder if inputs.texts else None
        counts = {name: max(rows.shape[1], 2) for name, rows in scores.items()}
        named = {
            name: fitted_labels(
                labels or packed_labels(model, name) or configured_labels(folder), count, self.say
            )
            for name, count in counts.items()
        }
        output = self._chosen(named, output)
        if labels and not named[output]:
            raise InputError(
                f"there are {len(labels)} labels, but '{self.name}' scores {counts[output]} classes"
            )
        indices = match_classes(data.classes, named[output], counts[output], self.say)
        names = [
            label or str(at) for at, label in enumerate(named[output] or [""] * counts[output])
        ]
        for name, own in reversed(indices.items()):
            for index in own:
                names[index] = name
        self._classes, self.say.is_first = _Classes(output, indices, names), False

    def _chosen(self, labels: dict[str, list[str]], asked: str | None) -> str:
        candidates = [name for name in labels if asked in (name, None)]
        labelled = [name for name in candidates if labels[name]]
        likely = [name for name in candidates if re.search("logit|prob|score", name.lower())]
        for names in (candidates, labelled, likely):
            if len(names) == 1:
                return names[0]
        if not labels:
            raise InputError(
                f"'{self.name}' is no classifier: no output has a score for each class"
            )
        listed = ", ".join(map(repr, labels))
        raise InputError(f"name the scores of '{self.name}' with --scores: it has {listed}")

    def guess(self, inputs: Inputs, outputs: dict[str, Array], label: str) -> Guess:
        assert self._classes
        output, indices, names = self._classes
        rows = outputs.get(output, np.empty((1, 0)))
        # A fixed batch is filled with copies of an image, a sound or a text.
        if len(rows) > 1 and not (inputs.picture or inputs.rate or inputs.texts):
            raise InputError(f"it holds {len(rows)} items, and has one label")
        scores = rows[0].astype(np.float64)
        if len(scores) == 1:
            if not 0 <= scores[0] <= 1:
                raise InputError(f"the only score, {scores[0]:.4g}, is not a probability")
            scores = np.array([1 - scores[0], scores[0]])
        if len(scores) != len(names):
            raise InputError(f"'{output}' has {len(scores)} scores for it, and not {len(names)}")
        best = np.argsort(-scores, kind="stable")[:_TOP].tolist()
        true = indices[label]
        if np.isnan(scores).any():
            return Guess(names[min(true)], "NaN", np.nan, False, False)
        places = best[0] in true, not true.isdisjoint(best)
        return Guess(names[min(true)], names[best[0]], float(scores[best[0]]), *places)

"""Takes the user's data through the pipeline once, and keeps each run's feeds in a temporary file.

Later passes read that file, so memory does not grow with the data, nothing is decoded twice, and a
sound's windows keep the states that they had in `nncli run`.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from .._card import ModelCard
from .._evaluation.classifier import Grader
from .._evaluation.data import Columns, Item, read_data
from .._inputs import InputRequest, Say
from .._inputs.samples import cause_of
from .._pipeline import Computed, PlainEngine, Preparation, outcomes_of
from .._tasks import Task
from .._tasks.classes import Classification
from .._writing.progress import with_progress
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.network import Error, InputError

T = TypeVar("T")
Feeds: TypeAlias = Mapping[str, Any]

# One sample in this many is held aside.
_HELD_EVERY = 4


@dataclass
class StoredRuns:
    """Stored runs are the feeds that lie at some offsets of a file that only this process has."""

    file: IO[bytes]
    offsets: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Feeds]:
        for offset in self.offsets:
            self.file.seek(offset)
            yield pickle.load(self.file)

    def append(self, feeds: Feeds) -> None:
        self.offsets.append(self.file.seek(0, 2))
        pickle.dump(feeds, self.file, pickle.HIGHEST_PROTOCOL)

    def part(self, indices: Sequence[int]) -> "StoredRuns":
        return StoredRuns(self.file, [self.offsets[index] for index in indices])


@dataclass
class Dataset:
    calibration: StoredRuns
    held: StoredRuns
    task: Task
    # These are for data that has labels.
    grader: Grader | None = None
    held_items: list[Item] = field(default_factory=list)


class _Recorder(PlainEngine):
    """A recorder runs the float model, and stores the feeds that it can use."""

    def __init__(self, network: LoadedNetwork, runs: StoredRuns) -> None:
        super().__init__(network)
        self.runs, self.takes_batches = runs, False

    def run(self, feeds: Feeds, stream: Stream) -> Computed:
        computed = super().run(feeds, stream)
        for name, value in computed.values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise InputError(f"the float model's output '{name}' holds NaN")
        self.runs.append(dict(feeds))
        return computed


def spread(items: Sequence[T], most: int) -> list[T]:
    """Return at most so many items at even distances, so that sorted data keeps its classes."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def _is_held(index: int) -> bool:
    """Return whether to hold a sample aside. Its place moves, since data may repeat in cycles."""
    block, position = divmod(index, _HELD_EVERY)
    return position == (block + 1) % _HELD_EVERY


@dataclass
class DataReader:
    """A data reader records up to `most` samples. `shared` has the inputs that all of them get."""

    card: ModelCard
    network: LoadedNetwork
    shared: InputRequest
    most: int
    say: Say

    def read(self, paths: Sequence[str], file: IO[bytes]) -> Dataset:
        recorder = _Recorder(self.network, StoredRuns(file))
        found = self._labelled(Path(paths[0]), recorder) if len(paths) == 1 else None
        found = found or self._unlabelled(paths, recorder)
        if not (found.calibration and found.held):
            raise InputError(
                "--data has one usable sample, and part of the data must be held aside to measure "
                "the result; give more, ideally 50 or more"
            )
        return found

    def _unlabelled(self, paths: Sequence[str], recorder: _Recorder) -> Dataset:
        preparation, failures = Preparation(self.card, self.say), _Failures(self.say)
        more = (0, paths[1:]) if paths[1:] else None
        request = InputRequest((paths[0], *self.shared.files), more=more)

        def track(files: list[Path]) -> Iterator[Path]:
            return with_progress(spread(files, self.most), min(len(files), self.most), "Reading")

        files, samples = preparation.reader.read(request, track)
        share = max(self.most // len(files.items), 1) if files else self.most
        kept = islice((sample for sample in samples if sample.index < share), self.most)
        task = Task(self.card)
        for outcome in outcomes_of(kept, preparation, recorder):
            if outcome.sample.error:
                failures.add(outcome.sample.place.file or paths[0], outcome.sample.error)
            task = outcome.task or task
        preparation.say.finish()
        failures.finish(recorder.runs)
        runs = self._rows_apart(recorder.runs) if len(recorder.runs) == 1 else recorder.runs
        held = [index for index in range(len(runs)) if _is_held(index)]
        rest = [index for index in range(len(runs)) if not _is_held(index)]
        task = (type(task) is Task and Classification.presume(self.card)) or task
        return Dataset(runs.part(rest), runs.part(held), task)

    def _rows_apart(self, runs: StoredRuns) -> StoredRuns:
        """Make a run of each row of a lone batch, which is how calibration arrays often come."""
        (feeds,), rows = runs, StoredRuns(runs.file)
        counts = {np.shape(value)[:1] for value in feeds.values()}
        is_free = all((self.card.known(name) or (0,))[0] is None for name in feeds)
        if len(counts) > 1 or not is_free:
            return runs
        for row in spread(range(counts.pop()[0]), self.most):
            rows.append({name: value[row : row + 1] for name, value in feeds.items()})
        return rows

    def _labelled(self, path: Path, recorder: _Recorder) -> Dataset | None:
        """Read the data as `nncli evaluate` does, if it and the model's classes allow that."""
        if not (path.is_dir() or (path.is_file() and path.suffix.lower() in (".csv", ".tsv"))):
            return None
        notes: list[str] = []
        card = ModelCard(
            self.card.model, self.card.folder, replace(self.card.flags, task="classes")
        )
        try:
            grader = Grader("the model", card, self.shared, notes.append)
            data = read_data(path, Columns(None, None, None), grader.takes_text, notes.append)
            grader.find_classes(len(grader.scores(next(data.items()), recorder)), data)
        except Error as error:
            if recorder.runs:
                self.say(f"The data counts as unlabelled: {error}")
            return None
        finally:
            recorder.runs.offsets.clear()
        for message in notes:
            self.say(message)
        failures, runs = _Failures(self.say), recorder.runs
        found = Dataset(runs.part([]), runs.part([]), grader.task, grader)
        chosen = set(spread(range(data.classes.total()), self.most))
        items, count = (item for at, item in enumerate(data.items()) if at in chosen), 0
        for item in with_progress(items, len(chosen), "Reading"):
            start = len(runs)
            try:
                grader.scores(item, recorder)
            except (Error, MemoryError) as error:
                failures.add(str(item.content), error)
                continue
            (found.held if _is_held(count) else found.calibration).offsets += runs.offsets[start:]
            found.held_items += [item] * _is_held(count)
            count += 1
        failures.finish(runs)
        return found


class _Failures:
    """Failures count the samples that cannot be used, and remember the first."""

    def __init__(self, say: Say) -> None:
        self._say, self._count, self._first = say, 0, ""

    def add(self, name: str, error: Error | MemoryError) -> None:
        self._count += 1
        self._first = self._first or f"The first, '{name}': {cause_of(error)}"

    def finish(self, runs: StoredRuns) -> None:
        if not runs:
            raise InputError(f"none of the data could be run. {self._first}")
        if self._count:
            self._say(f"Warning: {self._count} of the samples cannot be used. {self._first}")

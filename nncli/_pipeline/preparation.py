"""Do all that comes before a run: read the samples, choose the task, and make the inputs.

This needs no loaded network, so commands that run a model in other ways, such as `compare` and
`profile`, share it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from xxhash import xxh3_128_hexdigest

from .._card import Fact, ModelCard
from .._inputs import InputRequest, Inputs, Notes, Sample, Say
from .._inputs.feeding import inputs_for
from .._inputs.reader import SampleReader
from .._tasks import Task, task_for
from ..runtime.network import Error
from .batches import batch_limit

_TEXTS_IN_ONE_RUN = 32


class Preparation:
    """A preparation has one card's reader, and its task for each kind of sample."""

    def __init__(self, card: ModelCard, say: Say = lambda message: None) -> None:
        self.card, self.say = card, Notes(say)
        self.reader = SampleReader(card, self.say, lambda: self.task("sound").hears_whole)
        self._tasks: dict[str, Task] = {}

    def task(self, kind: str) -> Task:
        if kind not in self._tasks:
            self._tasks[kind] = task_for(self.card, kind)
        return self._tasks[kind]

    def pieces(self, sample: Sample) -> Iterator[Sample]:
        """Return what the model is to run on for one sample, or raise the sample's own error."""
        if sample.error:
            raise sample.error
        return iter(self.task(sample.kind).prepare(sample, self.say))

    def inputs(self, pieces: Sequence[Sample]) -> Inputs:
        return inputs_for(self.card, pieces, self.say)

    def first_inputs(self, request: InputRequest) -> Inputs:
        """Make the inputs of one run: on the first file, frame or window, or the first texts."""
        files, samples = self.reader.read(request)
        first = next(samples)
        pieces = [next(self.pieces(first))]
        if files:
            self.say(f"Of {len(files.items)} files, this uses '{first.place.file}'.")
        room = min(batch_limit(self.card), _TEXTS_IN_ONE_RUN) if first.kind == "text" else 1
        while not pieces[-1].is_last and len(pieces) < room:
            pieces += islice(self.pieces(next(samples)), 1)
        if not pieces[-1].is_last:
            parts = {"text": f"{len(pieces)} texts", "image": "frame", "sound": "window"}
            self.say(f"This uses only the first {parts[first.kind]}.")
        return self.inputs(pieces)

    def facts(self) -> Iterator[Fact | Error]:
        """Yield all that the card knows, with the refusal of each part that nncli cannot apply."""
        for kind in (None, *(self.card.kinds() or ["array"])):
            try:
                yield from self._facts_for(kind)
            except Error as error:
                yield error

    def side_files(self) -> dict[str, bytes]:
        """Read each file beside the model that a sample may need, and return them all by name.

        A fault in one is left for the sample that does need it.
        """
        list(self.facts())
        for kind in ("image", "sound", "array", *["text"] * bool(self.card.ids)):
            with suppress(Error):
                self.task(kind)
        with suppress(Error):
            self.card.read_files()
        return self.card.folder.contents

    def identity(self) -> tuple[object, ...]:
        """Return what decides how samples are prepared and answered, the same in any process."""
        files = self.side_files()
        return self.card.flags, [(name, xxh3_128_hexdigest(files[name])) for name in sorted(files)]

    def _facts_for(self, kind: str | None) -> Iterator[Fact]:
        if kind is None:
            yield from self.card.port_facts()
            return
        yield from self.card.input_facts(kind) if kind != "array" else ()
        task = self.task(kind)
        source = "--task" if task.is_asked else self.card.task_source
        yield Fact(
            None,
            f"task for {'an' if kind in ('image', 'array') else 'a'} {kind}",
            task.name,
            source,
        )
        yield from task.facts

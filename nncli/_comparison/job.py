"""Compares two sides on each sample of a request, by their tensors and by their answers.

Samples are prepared as `nncli run` prepares them. Answers are compared too, since an error within
the tolerance can still change which class wins.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

from .._card import ModelCard, Role
from .._inputs import InputRequest, Inputs, Sample
from .._inputs.samples import cause_of
from .._pipeline import Preparation
from .._pipeline.batches import rows_of
from .._results import Result
from .._tasks import Answer, Run, Task, Tensors
from .._tasks.classes import Classification
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import Document
from ..runtime.network import Array, Error, InputError, TensorInfo
from . import Comparison, Side, compare, own_text, report, translate


@dataclass
class CompareJob:
    """A compare job makes inputs for the `lead` side, whose card it has, and converts them."""

    baseline: Side
    tested: Side
    lead: Side
    card: ModelCard
    tolerance: float | None
    channels: bool

    def __post_init__(self) -> None:
        self._preparation = Preparation(self.card, note)

    def run(self, request: InputRequest, show: Callable[[Document], None]) -> Document:
        """Show the worst of several samples, with a row for each. Ctrl-C shows those so far."""
        reader = self._preparation.reader
        files, samples = reader.read(request, lambda files: with_progress(files, len(files)))
        pieces = self._pieces(samples)
        first = list(islice(pieces, 2))
        if not (files or first[1:]):
            show(document := self._compare(first[0]))
            return document
        self.baseline, self.tested = (
            replace(x, is_reused=True) for x in (self.baseline, self.tested)
        )
        rows: list[Document] = []
        worst: Document = {}
        most = False, -1.0
        try:
            for piece in chain(first, pieces):
                name = _name_of(piece)
                try:
                    found = self._compare(piece)
                except (Error, MemoryError) as error:
                    rows.append(report.file_row(name, None, cause_of(error)))
                    continue
                self._preparation.say.is_first = False
                rows.append(report.file_row(name, found))
                if (badness := (not found["match"], rows[-1]["output_error"])) > most or not worst:
                    most, worst = badness, found | {"file": name, "rows": rows}
        finally:
            self._preparation.say.finish()
            if worst:
                show(worst)
        if not worst:
            raise InputError(f"nothing could be compared. The first: {rows[0]['error']}")
        return worst

    def _pieces(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """Yield each sample's pieces. Texts go one by one, so that batching adds no padding."""
        for sample in samples:
            try:
                yield from self._preparation.pieces(sample)
            except (Error, MemoryError) as error:
                yield replace(sample, error=error)

    def _compare(self, piece: Sample) -> Document:
        if piece.error:
            raise piece.error
        say, inputs = self._preparation.say, self._preparation.inputs([piece])
        with inputs.explaining_guesses():
            if (ports := self.card.decoder) and ports.ids not in inputs.files:
                say(
                    f"After its first token, '{ports.ids}' is text that the baseline writes itself."
                )
                ids = inputs.feeds[ports.ids]
                inputs.feeds[ports.ids] = own_text(self.lead, ids, self.card.flags.seed)
            feeds, _ = translate(inputs.feeds, self.lead.model, self.baseline.model)
            found = compare(self.baseline, self.tested, feeds, self.tolerance, self._tokens(inputs))
        if (
            found.divergence
            and not inputs.files
            and any(row.point.encoding for row in found.layers)
        ):
            say("Random data is not what a quantizer calibrated for. Try real data, with --input.")
        answers = self._answers(piece, inputs, found)
        return {"inputs": inputs.describe(), **report.describe(found, answers, self.channels)}

    def _tokens(self, inputs: Inputs) -> Array | None:
        """Return which of the positions hold real tokens, if some hold padding."""
        card, feeds = self.card, inputs.feeds
        for name in inputs.files.keys() & set(card.with_role(Role.ATTENTION_MASK)):
            if card.ids and (mask := feeds[name]).ndim and mask.shape == feeds[card.ids].shape:
                is_real: Array = mask.reshape(-1, mask.shape[-1]) == self.card.token_mark(name)
                return None if is_real.all() else is_real
        return None

    def _answers(self, piece: Sample, inputs: Inputs, found: Comparison) -> list[Answer]:
        """Return each side's answer, unless the model gives plain tensors or random ones."""
        if piece.kind == "random" or any(row.point.is_random for row in found.outputs):
            return []
        task = self._task(piece.kind)
        answers = [
            task.interpret(task.join([self._run(piece, inputs, values)])) for values in found.values
        ]
        is_alike = type(answers[0]) is type(answers[1])
        return answers if is_alike and not isinstance(answers[0], Tensors) else []

    def _task(self, kind: str) -> Task:
        """Return the task. A lone row of scores counts as a classifier's, even if unconfirmed."""
        task = self._preparation.task(kind)
        return (type(task) is Task and Classification.presume(self.card)) or task

    def _run(self, piece: Sample, inputs: Inputs, values: Mapping[str, Array]) -> Run:
        outputs = {name: Result(x, TensorInfo(x.dtype, x.shape)) for name, x in values.items()}
        if not inputs.spans:
            return Run(piece, inputs, outputs)
        shape = inputs.feeds[str(self.card.ids)].shape
        return Run(
            piece, inputs, rows_of(self.card, outputs, shape, inputs.spans[:1])[0], inputs.spans[0]
        )


def _name_of(piece: Sample) -> str:
    file, line, frame, start, _ = piece.place
    if not piece.is_part:
        return str(file)
    if frame is not None:
        return f"{file}, frame {frame}"
    if start is not None:
        return f"{file}, at {start:.2f} s"
    return f"{file}, line {line}" if line else f"text {piece.index + 1}"

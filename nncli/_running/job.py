"""Run a request's samples, and send each report through the gates and on to the sinks.

One report is in memory at a time. The code that saves and draws is imported only if an option asks
for it, since a short run is mostly start-up.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from .._card import ModelCard
from .._inputs import InputRequest
from .._outputs.checks import check_in_words
from .._outputs.report import Report
from .._pipeline import Outcome, Preparation, outcomes_of
from .._writing.files import takes_stdout
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import Error
from .engines import WatchingEngine
from .gates import Expectations, Gates
from .layout import layout_for
from .sinks import sinks_for

_PARTS = {"sound": "window", "image": "frame", "text": "text"}


@dataclass(frozen=True)
class Saving:
    # Each of these is [NAME=]FILE.
    targets: Sequence[str]
    dequantize: bool
    draw: Path | None


@dataclass
class Tally:
    reports: int = 0
    errors: int = 0
    failures: int = 0


class RunJob:
    """Making a job reads the first sample and checks every output file, but runs nothing."""

    def __init__(
        self,
        model: str,
        card: ModelCard,
        engine: WatchingEngine,
        request: InputRequest,
        expectations: Expectations,
        saving: Saving,
        form: str,
    ) -> None:
        self._card = card = _for_drawing(card) if saving.draw else card
        self._engine, self._saving, self._tally = engine, saving, Tally()
        self._preparation = preparation = Preparation(card, note)
        files, samples = preparation.reader.read(request, lambda x: with_progress(x, len(x)))
        first = next(samples)
        if first.error and not files:
            raise first.error
        self._files, self._first, self._samples = files, first, chain([first], samples)

        self._gates = gates = Gates(expectations, files, engine, preparation.say)
        dumps = bool(engine.watching.dumps)
        self._layout = layout = layout_for(card, first, gates, saving.targets, form, dumps)
        self._targets = self._collection = self._drawings = None
        if layout.tensor_files or gates.tensors:
            from .targets import Collection, Targets

            targets = layout.tensor_files
            self._targets = Targets(targets, preparation, first, dumps, saving.dequantize)
            # The tensors of one file's parts are saved and checked together, at the end.
            if layout.has_rows and not files:
                self._collection = Collection(self._is_wanted)
        if saving.draw:
            from .drawings import Drawings  # It imports Pillow.

            self._drawings = Drawings(saving.draw, files, layout.has_rows)
        paths = [saving.draw, *(Path(one.rpartition("=")[2]) for one in layout.tensor_files)]
        shown = None if takes_stdout(paths) else form
        self._sinks = sinks_for(model, card, first, files, layout, shown)

    def run(self) -> Tally:
        outcomes = outcomes_of(self._samples, self._preparation, self._engine)
        if self._first.is_part and not self._files:
            outcomes = with_progress(outcomes, None)
        try:
            for report in self._reports(outcomes):
                self._judge(report)
                self._save(report)
                for sink in self._sinks:
                    sink.add(report)
        except (KeyboardInterrupt, Error):
            for sink in self._sinks if self._tally.reports and self._layout.has_rows else ():
                sink.finish(False)
            raise
        for sink in self._sinks:
            sink.finish(True)
        self._finish()
        return self._tally

    def _is_wanted(self, name: str) -> bool:
        return self._gates.expects or bool(self._targets and self._targets.wants(name))

    def _reports(self, outcomes: Iterable[Outcome]) -> Iterator[Report]:
        report = None
        for outcome in outcomes:
            joins = self._layout.joins_texts and outcome.sample.kind == "text"
            if report and joins and outcome.sample.index:
                report.add(outcome)
            else:
                report = Report(self._card, outcome, self._is_wanted, joins)
            if report.sample.error and not self._layout.has_rows:
                raise report.sample.error
            if outcome.sample.is_last or not joins:
                yield report

    def _judge(self, report: Report) -> None:
        """Check, draw and count a report. If there are rows, a failure is just one more row."""
        try:
            if not report.sample.error:
                self._gates.check(report)
            if not report.sample.error and self._drawings:
                self._drawings.draw(report)
        except (Error, MemoryError) as error:
            report.fail(error)
        # If a file's first window or frame fails, so would all the others.
        is_fatal = not (self._files or self._tally.reports or report.sample.kind == "text")
        if report.sample.error and (is_fatal or not self._layout.has_rows):
            raise report.sample.error
        self._tally.reports += 1
        self._tally.errors += bool(report.sample.error)
        self._tally.failures += not report.has_passed

    def _save(self, report: Report) -> None:
        if self._collection:
            self._collection.add(report)
        elif not self._layout.has_rows:
            self._engine.unload()
            if self._targets:
                self._targets.save(report.results)

    def _finish(self) -> None:
        tally, collection, verdicts = self._tally, self._collection, self._gates.shortfalls()
        self._preparation.say.finish()
        if collection and tally.errors:
            note("No tensors are saved or checked, since some of them are missing.")
        elif collection and self._targets:
            results = collection.results()
            self._targets.save(results, collection.waveform)
            verdicts += self._gates.check_tensors(results, self._gates.tensors)
        if self._drawings:
            drawn = f"{counted(self._drawings.count, 'picture')} in " * self._layout.has_rows
            note(f"Drew {drawn}'{self._saving.draw}'.")
        if self._layout.has_rows:
            faults = {"gave an error": tally.errors, "failed a check": tally.failures}
            remarks = "".join(f"; {count} {fault}" for fault, count in faults.items() if count)
            noun = "input" if self._files else _PARTS[self._first.kind]
            note(f"Ran {tally.reports - tally.errors} of {counted(tally.reports, noun)}{remarks}.")
        for verdict in verdicts:
            note(check_in_words(verdict))
            tally.failures += not verdict["passed"]


def _for_drawing(card: ModelCard) -> ModelCard:
    """Return a card that takes an output which could be a mask for one, since --draw says so."""
    if card.flags.task or Preparation(card).task("image").name == "boxes":
        return card
    return ModelCard(card.model, card.folder, replace(card.flags, task="mask"))

"""Run a request's samples, and send each report through the gates and on to the sinks.

One report is in memory at a time. The code that saves, draws and spreads is imported only if an
option asks for it, since a short run is mostly start-up.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from .._card import ModelCard
from .._inputs import InputRequest, Sample
from .._outputs.checks import check_in_words
from .._outputs.report import Report, reports_of
from .._pipeline import Outcome, Preparation, of_next_item, outcomes_of, outcomes_of_pools, pools_of
from .._writing.files import is_stdout, takes_stdout
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import Error, InputError
from .engines import WatchingEngine
from .gates import Expectations, Gates
from .layout import layout_for, layout_for_text
from .sinks import row_files_for, sinks_for

if TYPE_CHECKING:
    from .._cluster import Cluster
    from .._writing.row_files import RowFile

_PARTS = {"sound": "window", "image": "frame", "text": "text"}


@dataclass(frozen=True)
class Saving:
    # Each of these is [NAME=]FILE.
    targets: Sequence[str]
    dequantize: bool
    draw: Path | None
    resume: bool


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
        files, samples = preparation.reader.read(request)
        first = next(samples)
        if first.error and not files:
            raise first.error
        self._request, self._files, self._first = request, files, first

        self._gates = gates = Gates(expectations, files, engine, preparation.say)
        dumps = bool(engine.watching.dumps)
        if card.flags.has_decoder and (first.error or preparation.task(first.kind).generates):
            layout = layout_for_text(first, gates, saving.targets)
        else:
            layout = layout_for(card, first, gates, saving.targets, form, dumps)
        self._layout = layout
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
        shown = None if takes_stdout([*paths, *(layout.text_files or ())]) else form
        self._text_output = None
        if layout.text_files is not None:
            from .._outputs.transcripts import TextOutput

            is_printed = shown == "table" and not takes_stdout(layout.row_files)
            task, shown = preparation.task(first.kind), None if is_printed else shown
            self._text_output = TextOutput(task, layout.text_files, is_printed)
        row_files = []
        if not all(map(is_stdout, layout.row_files)):
            job = engine.identity(), preparation.identity(), request, expectations
            row_files = row_files_for(layout.row_files, job)
        self._sinks = sinks_for(model, card, first, files, layout, row_files, shown)
        self._samples, self._finished_files = chain([first], samples), 0
        # A run that goes on from within a file has these instead of its samples.
        self._pools: Iterator[list[Sample]] | None = None
        if saving.resume:
            self._resume(row_files)

    def _resume(self, row_files: Sequence[RowFile]) -> None:
        from .resuming import Resumption

        if self._collection or not (row_files and self._layout.has_rows):
            raise InputError(
                "--resume needs the rows of several files, texts or frames in --output "
                "rows.jsonl, and no tensors to be saved or checked whole"
            )
        resumption, files = Resumption(row_files), self._files
        if files and (self._layout.joins_texts or not any(row.text for row in resumption.rows)):
            resumption.keep_files(files)
        # A single recording starts again, since its state is not in the rows.
        elif files or self._first.kind != "sound":
            self._pools = resumption.keep_pools(pools_of(self._samples, self._card))
        resumption.apply()
        for file, count in resumption.counts.items() if files else ():
            self._gates.count_as_checked(Path(file), count)
        rows, self._finished_files = resumption.rows, resumption.finished
        errors, failures = sum(x.has_error for x in rows), sum(x.has_failed for x in rows)
        self._tally = Tally(len(rows), errors, failures)

    def _outcomes(self, cluster: Cluster | None) -> Iterator[Outcome]:
        preparation, engine = self._preparation, self._engine
        files, first = self._files, self._first
        if cluster and not files and (first.kind == "sound" or not first.is_part):
            note("One sample or recording cannot be spread, so it runs here.")
            cluster = None
        samples: Iterable[Sample] = self._samples
        if files and (cluster or self._finished_files):
            reader = preparation.reader
            read = reader.undecoded if cluster else reader.of_sources
            samples = chain.from_iterable(
                read(partial(reader.sources, files.inputs_with(item), self._request), str(item))
                for item in files.items[self._finished_files :]
            )
        if cluster:
            from .._cluster import RemotePipeline

            load = engine.loader(cluster.threads, cluster.is_local)
            remote = RemotePipeline(cluster, preparation, load, bool(self._drawings))
            return remote.outcomes_of(self._pools or pools_of(samples, self._card))
        if self._pools:
            return outcomes_of_pools(self._pools, preparation, engine)
        if self._text_output:
            return iter([self._text_output.follow(outcomes_of(samples, preparation, engine, True))])
        return outcomes_of(samples, preparation, engine)

    def run(self, cluster: Cluster | None = None) -> Tally:
        outcomes, layout = self._outcomes(cluster), self._layout
        if self._files:
            outcomes = _counting_files(outcomes, len(self._files.items) - self._finished_files)
        elif self._first.is_part:
            outcomes = with_progress(outcomes, None)
        try:
            for report in reports_of(outcomes, self._card, self._is_wanted, layout.joins_texts):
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


def _counting_files(outcomes: Iterable[Outcome], count: int) -> Iterator[Outcome]:
    """Show the progress by the files that are done, since a cluster is sent many ahead."""
    remaining = iter(outcomes)
    for _ in with_progress(range(count), count):
        yield from of_next_item(remaining)


def _for_drawing(card: ModelCard) -> ModelCard:
    """Return a card that takes an output which could be a mask for one, since --draw says so."""
    if card.flags.task or Preparation(card).task("image").name == "boxes":
        return card
    return ModelCard(card.model, card.folder, replace(card.flags, task="mask"))

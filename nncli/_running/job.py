"""Runs a request's samples, and sends each report through the gates and on to the sinks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from .._card import ModelCard
from .._inputs import InputRequest
from .._inputs.folders import is_media
from .._inputs.sounds import Sound
from .._outputs.checks import check_in_words
from .._outputs.report import Report
from .._outputs.row_writers import CsvLines, FileTable, JsonDocument, JsonLines, RowFile, Sink
from .._outputs.rows import is_answer_alone
from .._outputs.timeline import Timeline
from .._pipeline import Outcome, Preparation, outcomes_of
from .._writing.files import check_output, form_of, is_stdout, is_stream, takes_stdout
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import Document, counted, print_json
from ..runtime.network import Error
from .engines import WatchingEngine
from .gates import Expectations, Gates
from .targets import Collection, Targets, saved_rate

DEFAULT_DUMP = "dump.npz"
ROW_FORMS = "csv", "jsonl"
_ROW_SUFFIXES = ".csv", ".jsonl"
_NOUNS = {"sound": "window", "image": "frame", "text": "text"}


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


class Job:
    """One sample, or all the texts of one file, get one report. Any other series gets rows."""

    def __init__(
        self,
        card: ModelCard,
        engine: WatchingEngine,
        request: InputRequest,
        expectations: Expectations,
        saving: Saving,
        form: str,
    ) -> None:
        self._preparation = Preparation(_for_drawing(card) if saving.draw else card, note)
        self._card, self._engine, self._saving = self._preparation.card, engine, saving
        self._form, self._tally = form, Tally()
        reader = self._preparation.reader
        self._files, samples = reader.read(request, lambda files: with_progress(files, len(files)))
        self._first = first = next(samples)
        if first.error and not self._files:
            raise first.error
        self._samples = chain([first], samples)
        self._gates = Gates(expectations, self._files, engine, self._preparation.say)
        self._row_files = [Path(target) for target in saving.targets if self._takes_rows(target)]
        wants_rows = bool(self._files or self._row_files) or form in ROW_FORMS
        # What is expected of a file of texts decides whether each text has a row of its own.
        by_text = self._gates.has_row_for_each_text
        self._joins = (
            not (wants_rows and not (self._files and self._gates.tensors))
            if by_text is None
            else not by_text
        )
        self._is_series = bool(self._files) or (
            first.is_part and not (first.kind == "text" and self._joins)
        )
        tensor_files = [target for target in saving.targets if not self._takes_rows(target)]
        if engine.watching.dumps and not (
            saving.targets or expectations.expected or self._is_series
        ):
            tensor_files = [DEFAULT_DUMP]
        self._targets = self._targets_for(tensor_files)
        self._is_shown = not takes_stdout(
            [saving.draw, *(Path(x.rpartition("=")[2]) for x in tensor_files)]
        )
        self._is_collected = (
            self._is_series and not self._files and bool(tensor_files or self._gates.tensors)
        )
        self._drawings = None
        if saving.draw:
            from .drawings import Drawings  # it imports Pillow

            self._drawings = Drawings(saving.draw, self._files, self._is_series)

    def _takes_rows(self, target: str) -> bool:
        """A .csv file gets rows for files, windows and frames, and a tensor for anything else."""
        path, first = Path(target), self._first
        if self._files:
            return True
        if "=" in target and target.partition("=")[0] in self._card.outputs:
            return False
        is_tabular = path.suffix.lower() == ".csv" or (not path.suffix and is_stream(path))
        return path.suffix.lower() == ".jsonl" or (
            is_tabular and first.is_part and first.kind != "text"
        )

    def _targets_for(self, files: Sequence[str]) -> Targets:
        card, first = self._card, self._first
        sound = first.content if isinstance(first.content, Sound) else None
        hidden = sound.windowing.hidden if sound and sound.windowing else ()
        names = [name for name in card.outputs if name not in hidden]
        main = self._preparation.task(first.kind).main_output if files else None
        has_sequence = any(output.info.sequence for output in card.outputs.values())
        is_open = bool(self._engine.watching.dumps or has_sequence or main)
        has_sound = any(file.lower().endswith(".wav") for file in files)
        return Targets(
            files, names, is_open, main, saved_rate(card, first.content) if has_sound else None
        )

    def run(self, model: str) -> Tally:
        sinks, collection = self._sinks(model), Collection(self._is_wanted)
        outcomes = outcomes_of(self._samples, self._preparation, self._engine)
        if self._first.is_part and not self._files:
            outcomes = with_progress(outcomes, None)
        try:
            for report in self._reports(outcomes):
                self._judge(report)
                if self._is_collected:
                    collection.add(report)
                elif not self._is_series:
                    self._engine.unload()
                    self._targets.save(report.results, self._saving.dequantize)
                for sink in sinks:
                    sink.add(report)
        except (KeyboardInterrupt, Error):
            for sink in sinks if self._tally.reports and self._is_series else ():
                sink.finish(False)
            raise
        for sink in sinks:
            sink.finish(True)
        self._finish(collection)
        return self._tally

    def _is_wanted(self, name: str) -> bool:
        return bool(self._gates.tensors) or self._targets.wants(name)

    def _reports(self, outcomes: Iterable[Outcome]) -> Iterator[Report]:
        report = None
        for outcome in outcomes:
            joins = self._joins and outcome.sample.kind == "text"
            if report and joins and outcome.sample.index:
                report.add(outcome)
            else:
                report = Report(self._card, outcome, self._is_wanted, joins)
            if report.sample.error and not self._is_series:
                raise report.sample.error
            if outcome.sample.is_last or not joins:
                yield report

    def _judge(self, report: Report) -> None:
        """In a series, a sample that fails gets a row with its error, and the rest go on."""
        try:
            if not report.sample.error:
                self._gates.check(report)
            if not report.sample.error and self._drawings:
                self._drawings.draw(report)
        except (Error, MemoryError) as error:
            report.fail(error)
        # If a file's first window or frame fails, so would all the others.
        is_fatal = not (self._files or self._tally.reports or report.sample.kind == "text")
        if report.sample.error and (is_fatal or not self._is_series):
            raise report.sample.error
        self._tally.reports += 1
        self._tally.errors += bool(report.sample.error)
        self._tally.failures += not report.has_passed

    def _finish(self, collection: Collection) -> None:
        tally, verdicts = (
            self._tally,
            self._gates.shortfalls() if not self._tally.errors or self._files else [],
        )
        self._preparation.say.finish()
        if self._is_collected and not collection.is_whole:
            note("No tensors are saved or checked, since some of them are missing.")
        elif self._is_collected:
            results = collection.results()
            self._targets.save(results, self._saving.dequantize, collection.waveform)
            verdicts += self._gates.check_tensors(results, self._gates.tensors)
        if self._drawings:
            drawn = f"{counted(self._drawings.count, 'picture')} in " * self._is_series
            note(f"Drew {drawn}'{self._saving.draw}'.")
        if self._is_series:
            faults = {"gave an error": tally.errors, "failed a check": tally.failures}
            remarks = "".join(f"; {count} {fault}" for fault, count in faults.items() if count)
            noun = "input" if self._files else _NOUNS[self._first.kind]
            note(f"Ran {tally.reports - tally.errors} of {counted(tally.reports, noun)}{remarks}.")
        for verdict in verdicts:
            note(check_in_words(verdict))
            tally.failures += not verdict["passed"]

    def _sinks(self, model: str) -> list[Sink]:
        forms = {
            path: form_of(check_output(path, _ROW_SUFFIXES), _ROW_SUFFIXES)[1:]
            for path in self._row_files
        }
        sinks: list[Sink] = [
            RowFile(path, form) for path, form in forms.items() if not is_stdout(path)
        ]
        form = next((form for path, form in forms.items() if is_stdout(path)), self._form)
        flags, first = self._card.flags, self._first
        is_timed = flags.windows or flags.hop or (first.place.end is not None and not self._files)
        timeline = (
            Timeline(0.5 if flags.min_score is None else flags.min_score) if is_timed else None
        )
        if not self._is_shown:
            sinks.append(_Verdicts())
        elif form in ROW_FORMS:
            sinks.append(JsonLines() if form == "jsonl" else CsvLines(self._is_typical))
        elif not self._is_series:
            sinks.append(_OneReport(model, form))
        elif form == "json":
            sinks.append(JsonDocument(model, timeline))
        elif not self._saving.targets:
            sinks.append(timeline or FileTable())
        return sinks

    def _is_typical(self, report: Report) -> bool:
        """Whether later rows will have the same columns as this one."""
        run, files = report.document, self._files
        # An image, a sound or a text is one item of a batch.
        start = int(files is None or all(map(is_media, files.items)))
        ports = self._card.outputs.values()
        are_fixed = all(
            x.info.shape is not None and not x.info.sequence and None not in x.shape[start:]
            for x in ports
        )
        are_labelled = all(output["top"] and output["top"][0]["label"] for output in run["outputs"])
        is_uniform = (
            report.sample.place.end is not None or run.get("embedding") or is_answer_alone(report)
        )
        return not run["tensors"] and bool(
            are_fixed or are_labelled or is_uniform or run["detections"] is not None
        )


def _for_drawing(card: ModelCard) -> ModelCard:
    """To ask for a drawing is to say that an output which could be a mask is one."""
    is_plain = not card.flags.task and Preparation(card).task("image").name != "boxes"
    return (
        ModelCard(card.model, card.folder, replace(card.flags, task="mask")) if is_plain else card
    )


class _OneReport:
    def __init__(self, model: str, form: str) -> None:
        self._model, self._form = model, form

    def add(self, report: Report) -> None:
        if self._form == "table":
            from .._outputs.table import show

            show(report)
            return
        document: Document = {"model": self._model, **report.with_answer()}
        if report.texts:
            from .._outputs.similarities import describe_texts

            document |= describe_texts(report)
        print_json(document)

    def finish(self, is_whole: bool) -> None:
        pass


class _Verdicts:
    """Where a saved file takes the report's place on stdout, the checks go to stderr."""

    def add(self, report: Report) -> None:
        for check in report.checks:
            note(check_in_words(check))

    def finish(self, is_whole: bool) -> None:
        pass

"""Choose where a run's reports go: to a table, a stream or files."""

from functools import partial
from typing import Protocol

from .._card import ModelCard
from .._inputs import Sample
from .._inputs.folders import is_media
from .._inputs.request import FileSet
from .._outputs.checks import check_in_words
from .._outputs.report import Report
from .._outputs.rows import is_answer_alone
from .._writing.files import check_output, form_of, is_stdout
from .._writing.terminal import note
from .._writing.text import print_json
from .layout import ROW_FORMS, ReportLayout

_ROW_SUFFIXES = ".csv", ".jsonl"


class Sink(Protocol):
    """A sink takes each report as it comes."""

    def add(self, report: Report) -> None: ...

    def finish(self, is_whole: bool) -> None:
        """Write what is left. `is_whole` is false if Ctrl-C or an error has ended the run."""


def sinks_for(
    model: str,
    card: ModelCard,
    first: Sample,
    files: FileSet | None,
    layout: ReportLayout,
    form: str | None,
) -> list[Sink]:
    """Make the sinks. `form` is None if a saved file goes to stdout instead of the report."""
    if not (layout.has_rows or layout.row_files or form in ROW_FORMS):
        return [_OneReport(model, form)]
    from .._outputs.row_writers import CsvLines, FileTable, JsonDocument, JsonLines, RowFile
    from .._outputs.timeline import Timeline

    sinks: list[Sink] = []
    for path in layout.row_files:
        file_form = form_of(check_output(path, _ROW_SUFFIXES), _ROW_SUFFIXES)[1:]
        if is_stdout(path):
            form = file_form
        else:
            sinks.append(RowFile(path, file_form))
    flags, timeline = card.flags, None
    if flags.windows or flags.hop or (first.place.end is not None and not files):
        timeline = Timeline(0.5 if flags.min_score is None else flags.min_score)
    if form == "jsonl":
        sinks.append(JsonLines())
    elif form == "csv":
        sinks.append(CsvLines(partial(_is_typical, card, files)))
    elif form is None or not layout.has_rows:
        sinks.append(_OneReport(model, form))
    elif form == "json":
        sinks.append(JsonDocument(model, timeline))
    elif not (layout.row_files or layout.tensor_files):
        sinks.append(timeline or FileTable())
    return sinks


def _is_typical(card: ModelCard, files: FileSet | None, report: Report) -> bool:
    """Return whether later rows will have the same columns as this one."""
    run = report.document
    if run["tensors"]:
        return False
    if report.sample.place.end is not None or run.get("embedding") or is_answer_alone(report):
        return True
    # An image, a sound or a text is one item of a batch.
    start = int(files is None or all(map(is_media, files.items)))
    are_fixed = all(
        one.info.shape is not None and not one.info.sequence and None not in one.shape[start:]
        for one in card.outputs.values()
    )
    are_labelled = all(output["top"] and output["top"][0]["label"] for output in run["outputs"])
    return are_fixed or are_labelled or run["detections"] is not None


class _OneReport:
    """This sink prints a single report. Without a form, it tells only the checks, on stderr."""

    def __init__(self, model: str, form: str | None) -> None:
        self._model, self._form = model, form

    def add(self, report: Report) -> None:
        if self._form == "table":
            from .._outputs.table import show

            show(report)
        elif self._form == "json":
            document = {"model": self._model, **report.with_answer()}
            if report.texts:
                from .._outputs.similarities import describe_texts

                document |= describe_texts(report)
            print_json(document)
        else:
            for check in report.checks:
                note(check_in_words(check))

    def finish(self, is_whole: bool) -> None:
        pass

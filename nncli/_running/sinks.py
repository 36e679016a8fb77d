"""Choose where a run's reports go: to a table, a stream or files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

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

if TYPE_CHECKING:
    from .._writing.row_files import RowFile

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
    row_files: Sequence["RowFile"],
    form: str | None,
) -> list[Sink]:
    """Make the sinks. `form` is None if a saved file goes to stdout instead of the report."""
    if not (layout.has_rows or layout.row_files or form in ROW_FORMS):
        return [_OneReport(model, form)]
    from .._outputs.row_writers import CsvLines, FileTable, JsonDocument, JsonLines, SavedRows
    from .._outputs.timeline import timeline_for

    sinks: list[Sink] = list(map(SavedRows, row_files))
    form = next((_form_of(path) for path in layout.row_files if is_stdout(path)), form)
    timeline = timeline_for(card.flags, None if files else first)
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


def row_files_for(paths: Sequence[Path], job: object) -> list["RowFile"]:
    from .._writing.row_files import RowFile

    return [
        RowFile(path, _form_of(path), job) for path in dict.fromkeys(paths) if not is_stdout(path)
    ]


def _form_of(path: Path) -> str:
    return form_of(check_output(path, _ROW_SUFFIXES), _ROW_SUFFIXES)[1:]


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
            print_json(report.alone(self._model))
        else:
            for check in report.checks:
                note(check_in_words(check))

    def finish(self, is_whole: bool) -> None:
        pass

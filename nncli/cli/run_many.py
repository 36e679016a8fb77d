"""`nncli run` with a row for each run: on a folder's files, or on a sound's windows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._inputs import InputRequest
from .._inputs.folder_input import FolderInput, folder_input
from .._inputs.folders import is_media
from .._outputs.row_writers import CsvLines, FileTable, JsonDocument, JsonLines, RowFile, RowWriter
from .._outputs.timeline import Timeline
from .._writing.files import is_stdout, is_stream
from .._writing.terminal import note
from .._writing.text import Document, counted
from ..runtime.network import Model, is_static
from .exits import CHECK_FAILED, UNUSABLE
from .output_files import check_output, form_of, takes_stdout
from .run_folder import folder_rows
from .run_windows import recording_rows
from .runner import Runner, Saving

_SUFFIXES = (".csv", ".jsonl")


@dataclass
class _Tally:
    noun: str
    rows: int = 0
    errors: int = 0
    failed: int = 0

    def add(self, row: Document) -> None:
        self.rows += 1
        self.errors += bool(row["error"])
        self.failed += not all(check["passed"] for check in row["checks"])

    def finish(self, is_whole: bool) -> None:
        faults = {"gave an error": self.errors, "failed a check": self.failed}
        remarks = "".join(f"; {count} {fault}" for fault, count in faults.items() if count)
        if is_whole:
            note(f"Ran {self.rows - self.errors} of {counted(self.rows, self.noun)}{remarks}.")


def run_many(
    model: str,
    runner: Runner,
    request: InputRequest,
    saving: Saving,
    expected: Sequence[str],
    form: str,
) -> int:
    """Print and save the rows, and return the exit code."""
    folder = folder_input(runner.model, request, note)
    others = [x for x in saving.targets if not (folder or _is_for_rows(x, runner.model))]
    paths = [check_output(Path(x), _SUFFIXES) for x in saving.targets if x not in others]
    if folder:
        rows = folder_rows(runner, folder, saving.draw, expected)
    else:
        rows = recording_rows(runner, request, replace(saving, targets=others))
    forms = {path: form_of(path, _SUFFIXES)[1:] for path in paths}
    writers: list[RowWriter] = [RowFile(p, forms[p]) for p in paths if not is_stdout(p)]
    form = next((forms[path] for path in paths if is_stdout(path)), form)
    timeline = Timeline(runner.settings.min_score) if request.windowing else None
    if takes_stdout(Path(target.rpartition("=")[2]) for target in others):
        pass
    elif form in ("csv", "jsonl"):
        writers.append(_line_writer(form, _typical_rows(runner.model, folder, bool(timeline))))
    elif form == "json":
        writers.append(JsonDocument(model, timeline))
    elif not saving.targets:
        writers.append(timeline or FileTable())
    tally = _Tally("window" if timeline else "input")
    _write(rows, [*writers, tally])
    return UNUSABLE if tally.errors else CHECK_FAILED if tally.failed else 0


def print_rows(rows: Iterable[Document], form: str) -> None:
    _write(rows, [_line_writer(form, lambda row: False)])


def _write(rows: Iterable[Document], writers: list[RowWriter]) -> None:
    try:
        for row in rows:
            for writer in writers:
                writer.add(row)
    except KeyboardInterrupt:
        for writer in writers:
            writer.finish(False)
        raise
    for writer in writers:
        writer.finish(True)


def _line_writer(form: str, is_typical: Callable[[Document], bool]) -> RowWriter:
    return JsonLines() if form == "jsonl" else CsvLines(is_typical)


def _is_for_rows(target: str, model: Model) -> bool:
    """Of one sound. Any other file gets the windows' tensors."""
    path = Path(target)
    is_named = target.partition("=")[0] in model.output_names and "=" in target
    return not is_named and (path.suffix.lower() in _SUFFIXES if path.suffix else is_stream(path))


def _typical_rows(
    model: Model, folder: FolderInput | None, has_windows: bool
) -> Callable[[Document], bool]:
    """Tells whether the later rows will have the same columns as a given one."""
    # An image or a sound is one item of a batch.
    start = int(folder is None or all(map(is_media, folder.items)))
    shapes = [None if t.info.sequence else t.info.shape for t in model.network.outputs]
    are_fixed = has_windows or all(one is not None and is_static(one[start:]) for one in shapes)

    def is_typical(row: Document) -> bool:
        tops = [output["top"] for output in row["outputs"]]
        are_labelled = all(top and top[0]["label"] for top in tops)
        return not row["tensors"] and (are_fixed or are_labelled or row["detections"] is not None)

    return is_typical

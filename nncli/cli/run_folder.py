"""`nncli run` on each file of a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .._inputs import InputRequest, Say, gather_inputs, input_ports
from .._inputs.folders import folder_items, test_data_files
from .._outputs import rows as report
from .._outputs.results import Result
from .._writing.files import write_text
from .._writing.terminal import emit, note
from .._writing.text import Document, counted, print_json
from ..runtime.network import Error, InputError
from .output_files import check_output, form_of, takes_stdout
from .runner import Outcome, Runner

_SUFFIXES = (".csv", ".jsonl")


def run_folder(
    model: str,
    runner: Runner,
    request: InputRequest,
    position: int,
    targets: Sequence[str],
    expected: Sequence[str],
    form: str,
) -> list[Document]:
    """Print and save the rows."""
    paths = [check_output(Path(target), _SUFFIXES) for target in targets]
    shown = None if takes_stdout(paths) or (form == "table" and paths) else form
    rows = []
    for row in _rows(runner, request, position, expected):
        rows.append(row)
        if shown == "jsonl":
            emit(report.as_text([row], form))
    for path in paths:
        write_text(path, report.as_text(rows, form_of(path, _SUFFIXES)[1:]))
        note(f"Saved the rows in '{path}'.")
    if shown == "csv":
        emit(report.as_text(rows, form))
    elif shown == "json":
        print_json({"model": model, "rows": rows})
    elif shown == "table":
        report.show(rows)
    errors = sum(bool(row["error"]) for row in rows)
    failed = sum(not all(check["passed"] for check in row["checks"]) for row in rows)
    faults = {"gave an error": errors, "failed a check": failed}
    remarks = "".join(f"; {count} {fault}" for fault, count in faults.items() if count)
    note(f"Ran {len(rows) - errors} of {counted(len(rows), 'input')}{remarks}.")
    return rows


def _rows(
    runner: Runner, request: InputRequest, position: int, expected: Sequence[str]
) -> Iterator[Document]:
    """A row for each item of the folder at `position` in the files. The other files stay."""
    name, folder = input_ports(runner.model).split(request.files[position])
    files = list(request.files)
    say: Say = note
    for item in report.with_progress(folder_items(folder)):
        files[position] = str(item) if name is None else f"{name}={item}"
        try:
            inputs = gather_inputs(runner.model, replace(request, files=files), say)
            paired = [_paired(one, item.relative_to(folder)) for one in expected]
            row = row_of(str(item), runner.run(inputs, paired, say))
            say = _say_nothing  # the first file's steps stand for all
        except (Error, MemoryError) as error:
            cause = " ".join(str(error).split()) or "there is not enough memory"
            row = {"file": str(item), "error": cause, "time_ms": None, "inputs": []}
            row |= {
                "outputs": [],
                "tensors": [],
                "detections": None,
                "segments": None,
                "checks": [],
            }
        yield row


def row_of(file: str | None, outcome: Outcome) -> Document:
    document = outcome.document
    return {
        "file": file,
        "error": None,
        **document,
        "outputs": _with_values(document["outputs"], outcome.outputs),
        "tensors": _with_values(document["tensors"], outcome.dumped),
    }


def _with_values(summaries: list[Document], results: dict[str, Result]) -> list[Document]:
    return [
        {**summary, "values": result.real if result.stored.size <= report.MOST_VALUES else None}
        for summary, result in zip(summaries, results.values(), strict=True)
    ]


def _say_nothing(message: str) -> None:
    pass


def _paired(expected: str, item: Path) -> str:
    """In a folder of expected outputs, the one that is named like the item, suffix aside."""
    folder = Path(expected)
    if not folder.is_dir() or test_data_files(folder, "output"):
        return expected
    if (folder / item).exists():
        return str(folder / item)
    for path in sorted((folder / item).parent.glob("*")):
        if path.stem == item.stem:
            return str(path)
    raise InputError(f"'{folder}' has no file named like '{item}'")

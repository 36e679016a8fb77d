"""`nncli run`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from .._inputs import InputRequest, gather_inputs, input_ports
from .._inputs.folders import test_data_files
from .._outputs import report
from .._writing.terminal import emit, note
from .._writing.text import Document, print_json
from ..runtime.network import InputError, Model
from .exits import CHECK_FAILED, UNUSABLE
from .options import (
    ANY_FILE,
    FILE,
    Loader,
    bundle,
    cache_option,
    input_options,
    loader_options,
    model_argument,
)
from .output_files import OutputFile, takes_stdout
from .runner import Runner, Settings

_DEFAULT_DUMP = "dump.npz"
_ROW_FORMS = ("csv", "jsonl")
_AT_LEAST_0 = click.FloatRange(min=0)


@dataclass(frozen=True)
class _Saving:
    targets: Sequence[str]
    dequantize: bool
    draw: Path | None


_saving_options = bundle(
    "saving",
    _Saving,
    click.option(
        "--output",
        "-o",
        "targets",
        type=ANY_FILE,
        multiple=True,
        metavar="[NAME=]FILE",
        help="Save the outputs in .npz or .json, or one in .npy, .txt, .csv or .bin. Repeatable. "
        "For a folder of inputs, save its rows in .csv or .jsonl.",
    ),
    click.option("--dequantize", is_flag=True, help="Save real values, not quantized integers."),
    click.option(
        "--draw",
        type=OutputFile(".png", ".jpg", ".jpeg"),
        metavar="FILE.png",
        help="Draw a detector's boxes or a segmenter's mask on the input image.",
    ),
)

_settings_options = bundle(
    "settings",
    Settings,
    click.option("--labels", type=FILE, help="Class names: one on each line, CSV or JSON."),
    click.option(
        "--top",
        type=click.IntRange(min=0),
        default=5,
        show_default=True,
        metavar="N",
        help="How many of a classifier's best classes to show.",
    ),
    click.option(
        "--min-score",
        type=click.FloatRange(0, 1),
        default=0.5,
        show_default=True,
        metavar="X",
        help="The score that a box, or a pixel of a one-class mask, must reach.",
    ),
    click.option(
        "--dump",
        "dumps",
        multiple=True,
        metavar="PATTERN",
        help="Save the intermediate tensors whose names match, as in '*conv*', in --output or else "
        f"in {_DEFAULT_DUMP}. Repeatable.",
    ),
    click.option("--stop-at", metavar="TENSOR", help="End the run there, with it as the output."),
    click.option("--check-finite", is_flag=True, help="Name the first layer that makes a NaN."),
    click.option("--max-ms", type=_AT_LEAST_0, metavar="MS", help="Fail if a warm run is slower."),
    click.option(
        "--atol",
        type=_AT_LEAST_0,
        metavar="X",
        help="--expect allows atol + rtol * |expected|. By default atol is 1e-5 for floats, one "
        "step for quantized outputs, and 0 for integers.",
    ),
    click.option(
        "--rtol", type=_AT_LEAST_0, metavar="X", help="By default 1e-3 for floats, else 0."
    ),
)


@click.command(context_settings={"allow_extra_args": True})
@model_argument
@input_options
@_saving_options
@_settings_options
@click.option(
    "--expect",
    "expected",
    type=ANY_FILE,
    multiple=True,
    metavar="[NAME=]FILE",
    help="Fail unless the outputs match this file, or ONNX test_data_set folder. Repeatable.",
)
@loader_options
@cache_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", *_ROW_FORMS]),
    default="table",
    show_default=True,
    help="How to print the results. csv and jsonl give a row for each file of a folder.",
)
def run(
    model: str,
    request: InputRequest,
    saving: _Saving,
    settings: Settings,
    expected: Sequence[str],
    loader: Loader,
    cache: str | None,
    form: str,
) -> None:
    """Run a model on your data, and show its outputs.

    MODEL is a TFLite or ONNX file, or hf://owner/repo/file. If an --input is a folder, the model
    runs on each of its files. Quantized outputs are shown as real values.
    """
    if extra := click.get_current_context().args:
        raise click.UsageError(f"run takes one MODEL; for data, write --input {extra[0]}")
    if not expected and (settings.atol, settings.rtol) != (None, None):
        raise click.UsageError("--atol and --rtol need --expect")
    if settings.max_ms is not None and settings.stop_at is not None:
        raise click.UsageError("--max-ms times the whole model, so it cannot go with --stop-at")
    runner = Runner(model, loader, settings, cache)
    folder = _folder_position(runner.model, request.files)
    if folder is None:
        targets = saving.targets or [_DEFAULT_DUMP] * bool(settings.dumps and not expected)
        rows = [_run_once(model, runner, request, replace(saving, targets=targets), expected, form)]
    else:
        from .run_folder import run_folder

        if saving.draw:
            raise InputError("--draw takes one image, and not a folder")
        rows = run_folder(model, runner, request, folder, saving.targets, expected, form)
    if any(row.get("error") for row in rows):
        sys.exit(UNUSABLE)
    if not all(check["passed"] for row in rows for check in row["checks"]):
        sys.exit(CHECK_FAILED)


def _folder_position(model: Model, files: Sequence[str]) -> int | None:
    """Which of the files is a folder to go through. One ONNX test data set is one input."""
    paths = [path for _, path in map(input_ports(model).split, files)]
    folders = [at for at, path in enumerate(paths) if path.is_dir() and not test_data_files(path)]
    if len(folders) > 1:
        raise InputError("only one --input may be a folder; put each run's inputs in one .npz")
    return folders[0] if folders else None


def _run_once(
    model: str,
    runner: Runner,
    request: InputRequest,
    saving: _Saving,
    expected: Sequence[str],
    form: str,
) -> Document:
    if saving.targets:
        from .run_targets import check_target, save_target

        for target in saving.targets:
            check_target(target, runner.model, runner.dumps)
    inputs = gather_inputs(runner.model, request, note)
    if saving.draw and inputs.picture is None:
        raise InputError("--draw needs an --input that is an image")
    outcome = runner.run(inputs, expected)
    runner.unload()
    paths = [save_target(target, outcome, saving.dequantize) for target in saving.targets]
    if saving.draw:
        runner.draw(inputs, outcome, saving.draw)
    if takes_stdout([*paths, saving.draw]):
        for check in outcome.document["checks"]:
            note(report.check_in_words(check))
    elif form in _ROW_FORMS:
        from .._outputs.rows import as_text
        from .run_folder import row_of

        file = next(map(str, inputs.files.values()), None)
        emit(as_text([row_of(file, outcome)], form))
    elif form == "json":
        print_json({"model": model, **outcome.document})
    else:
        report.show(outcome.document)
    return outcome.document

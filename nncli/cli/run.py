"""`nncli run`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from .._inputs import InputRequest, Inputs, gather_inputs, input_ports
from .._inputs.folders import is_folder_of_inputs
from .._inputs.request import Windowing
from .._outputs import report
from .._writing.terminal import note
from .._writing.text import print_json
from ..runtime.network import InputError
from .exits import CHECK_FAILED
from .headings import CommandWithHeadings
from .options import (
    ANY_FILE,
    Loader,
    bundle,
    cache_option,
    input_options,
    labels_option,
    loader_options,
    model_argument,
)
from .output_files import PICTURES, check_output, takes_stdout
from .runner import Outcome, Runner, Saving, Settings

_DEFAULT_DUMP = "dump.npz"
_ROW_FORMS = ("csv", "jsonl")
_AT_LEAST_0 = click.FloatRange(min=0)

_saving_options = bundle(
    "saving",
    Saving,
    click.option(
        "--output",
        "-o",
        "targets",
        type=ANY_FILE,
        multiple=True,
        metavar="[NAME=]FILE",
        help="Save the outputs in .npz or .json, or one in .npy, .txt, .csv, .bin or .wav. "
        "Repeatable. With a folder or --windows, .csv and .jsonl get a row for each run.",
    ),
    click.option("--dequantize", is_flag=True, help="Save real values, not quantized integers."),
    click.option(
        "--draw",
        type=click.Path(readable=False, path_type=Path),
        metavar="FILE.png|DIR",
        help="Draw a detector's boxes or a segmenter's mask on the input image. For a folder of "
        "images, name a folder.",
    ),
)

_settings_options = bundle(
    "settings",
    Settings,
    labels_option,
    click.option(
        "--pooling",
        type=click.Choice(["mean", "cls", "max", "lasttoken"]),
        help="How a text's tokens become one embedding; by default, as the model's files say.",
    ),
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
        help="The score that a box, a pixel of a one-class mask, or a sound's window must reach.",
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


@click.command(cls=CommandWithHeadings, context_settings={"allow_extra_args": True})
@model_argument
@input_options
@click.option("--windows", is_flag=True, help="Run a long sound piece by piece, for a timeline.")
@click.option(
    "--hop",
    type=click.IntRange(1, 2**31),
    metavar="N",
    help="The samples from one window's start to the next; by default, a window's length.",
)
@click.option(
    "--carry",
    "carried",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="A state that goes from one window to the next, if nncli does not find it. Repeatable.",
)
@_saving_options
@_settings_options
@click.option(
    "--expect",
    "expected",
    type=ANY_FILE,
    multiple=True,
    metavar="[NAME=]FILE",
    help="Fail unless the outputs match this file or folder, or the rows that --output saved for a "
    "folder. Repeatable.",
)
@loader_options
@cache_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", *_ROW_FORMS]),
    default="table",
    show_default=True,
    help="How to print the results. csv and jsonl give a row for each file, window or text.",
)
def run(
    model: str,
    request: InputRequest,
    windows: bool,
    hop: int | None,
    carried: Sequence[str],
    saving: Saving,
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
    if windows and (expected or saving.draw or settings.max_ms is not None):
        raise click.UsageError("--windows cannot go with --expect, --draw or --max-ms")
    if not windows and (hop or carried):
        raise click.UsageError("--hop and --carry need --windows")
    windowing = Windowing(hop, carried) if windows else None
    request = replace(request.for_model(model), windowing=windowing)
    runner = Runner(model, loader, settings, cache)
    paths = [path for _, path in map(input_ports(runner.model).split, request.files)]
    if windows or any(map(is_folder_of_inputs, paths)):
        from .run_many import run_many

        sys.exit(run_many(model, runner, request, saving, expected, form))
    targets = saving.targets or [_DEFAULT_DUMP] * bool(settings.dumps and not expected)
    if not _run_once(model, runner, request, replace(saving, targets=targets), expected, form):
        sys.exit(CHECK_FAILED)


def _run_once(
    model: str,
    runner: Runner,
    request: InputRequest,
    saving: Saving,
    expected: Sequence[str],
    form: str,
) -> bool:
    """Whether every check passed."""
    if saving.draw:
        check_output(saving.draw, PICTURES)
    inputs, targets = gather_inputs(runner.model, request, note), None
    if saving.targets:
        from .run_targets import Targets

        targets = Targets(saving, runner, request, inputs)
    if saving.draw and inputs.picture is None:
        raise InputError("--draw needs an --input that is an image")
    outcome = _checked_run(runner, inputs, expected) if expected else runner.run(inputs, ())
    runner.unload()
    paths = targets.save(outcome) if targets else []
    if saving.draw:
        runner.draw(inputs, outcome, saving.draw)
        note(f"Drew '{saving.draw}'.")
    if takes_stdout([*paths, saving.draw]):
        for check in outcome.document["checks"]:
            note(report.check_in_words(check))
    elif form in _ROW_FORMS:
        from .run_many import print_rows

        print_rows(runner.rows_of(inputs, outcome), form)
    elif form == "json":
        print_json({"model": model, **outcome.document})
    else:
        report.show(outcome.document)
    return all(check["passed"] for check in outcome.document["checks"])


def _checked_run(runner: Runner, inputs: Inputs, expected: Sequence[str]) -> Outcome:
    """Of saved rows, it takes the one for its own file."""
    from .._outputs.expected_rows import rows_among

    saved, settings = rows_among(expected), runner.settings
    outcome = runner.run(inputs, [one for one in expected if one not in saved])
    for rows in saved.values():
        file = next(iter(inputs.files.values()), Path("random data"))
        row, checks = outcome.row(str(file)), outcome.document["checks"]
        checks += rows.check(file, row, outcome.results, settings.atol, settings.rtol)
    return outcome

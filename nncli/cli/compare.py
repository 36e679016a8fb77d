"""`nncli compare`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import isnan

import click

from .. import _comparison as comparison
from .._comparison import Side, report
from .._hub import local_path
from .._inputs import InputRequest, Say, gather_inputs
from .._inputs.folder_input import FolderInput, Notes, cause_of, folder_input
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import Document, print_report
from ..runtime.generation.ports import ports_if_decoder
from ..runtime.network import Error, InputError
from ..runtime.options import PRECISIONS, Options, Rounding
from .exits import CHECK_FAILED, UNUSABLE
from .headings import CommandWithHeadings
from .options import (
    ANY_FILE,
    Loader,
    format_option,
    input_options,
    loader_options_with,
    model_argument,
)


@click.command(cls=CommandWithHeadings)
@model_argument
@click.argument("other", required=False, type=ANY_FILE)
@input_options
@click.option(
    "--against",
    type=click.Choice(["reference", "unoptimized", "litert", "onnxruntime"]),
    help="Run the baseline on the reference backend, without the optimizer, or on another engine.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="SHARE",
    help="The relative error to allow, such as 0.01; by default, what the number types explain.",
)
@click.option("--channels", is_flag=True, help="Give the error of every channel too.")
@loader_options_with(
    [*PRECISIONS, "float16"],
    "Of the tested side. With float16, it holds its weights and tensors in half precision.",
)
@format_option
def compare(
    model: str,
    other: str | None,
    request: InputRequest,
    against: str | None,
    tolerance: float | None,
    channels: bool,
    loader: Loader,
    form: str,
) -> None:
    """Find the first layer where two models, or two ways to run one, differ.

    MODEL is the baseline, and OTHER is tested against it on the same inputs. The two may differ in
    format, layout and quantization.

    Without OTHER, MODEL with --backend, --rounding or --precision is tested against MODEL with the
    default settings, or against what --against names. With none of these, the cpu backend is
    tested against the reference one.

    If an --input is a folder, they are compared on each of its files. The exit code is 1 on a
    mismatch.
    """
    if tolerance is not None and isnan(tolerance):
        raise click.BadParameter("it must be a number", param_hint="--tolerance")
    precision, options = loader.precision, replace(loader, precision="float32").options
    baseline = Side(local_path(model), loader.parser(model), options, loader.signature)
    tested = baseline
    if other is not None:
        tested = replace(baseline, path=local_path(other), parse=loader.parser(other))
    if precision == "float16":  # the reference backend does the rounding
        backends = tuple(dict.fromkeys([*options.backends, "reference"]))
        tested = replace(tested, options=replace(options, backends=backends, half_precision=True))
    else:
        tested = replace(tested, options=loader.options)
    if other is None and against is None:
        baseline = replace(baseline, options=Options(options.threads, limits=options.limits))
        against = "reference" if baseline.options == tested.options else None
    baseline = _set_against(baseline, against)

    sides = {"baseline": (model, baseline), "tested": (other or model, tested)}
    about = {key: {"model": name, "settings": _settings(one)} for key, (name, one) in sides.items()}

    def show(found: Document) -> None:
        print_report({**about, **found}, form, report.show)

    request, compare_on = request.for_model(model), partial(_compare, tolerance, channels)
    if folder := folder_input(baseline.model, request, note):
        reused = (replace(side, is_reused=True) for side in (baseline, tested))
        document = _compare_each(folder, partial(compare_on, *reused), show)
    else:
        document = compare_on(baseline, tested, request, note)
        show(document)
    if any(row["error"] for row in document.get("rows", ())):
        sys.exit(UNUSABLE)
    if not document["match"]:
        sys.exit(CHECK_FAILED)


def _compare(
    tolerance: float | None,
    channels: bool,
    baseline: Side,
    tested: Side,
    request: InputRequest,
    say: Say,
) -> Document:
    # Random data must lie within the range of a quantized input.
    is_given = request.files or request.texts
    lead = baseline if is_given or not _takes_codes(tested) or _takes_codes(baseline) else tested
    inputs = gather_inputs(lead.model, request, say)
    inputs.note_first_batch(say)
    if (ports := ports_if_decoder(lead.model)) and ports.ids not in inputs.files:
        say(f"After its first token, '{ports.ids}' is text that the baseline writes itself.")
        with inputs.explaining_guesses():
            inputs.feeds[ports.ids] = comparison.own_text(
                lead, inputs.feeds[ports.ids], request.seed
            )
    feeds, _ = comparison.translate(inputs.feeds, lead.model, baseline.model)
    with inputs.explaining_guesses():
        found = comparison.compare(baseline, tested, feeds, tolerance)
    if found.divergence and not inputs.files and any(row.point.encoding for row in found.layers):
        say("Random data is not what a quantizer calibrated for. Try real data, with --input.")
    return {"inputs": inputs.describe(), **report.describe(found, channels)}


def _compare_each(
    folder: FolderInput,
    compare_on: Callable[[InputRequest, Say], Document],
    show: Callable[[Document], None],
) -> Document:
    """The comparison on the worst file, with a row for each. It is shown after Ctrl-C too."""
    rows: list[Document] = []
    worst: Document = {}
    say, most = Notes(note), (False, -1.0)
    try:
        for item in with_progress(folder.items, len(folder.items)):
            try:
                found = compare_on(folder.request_for(item), say)
            except (Error, MemoryError) as error:
                rows.append(report.file_row(str(item), None, cause_of(error)))
                continue
            say.is_first = False
            rows.append(report.file_row(str(item), found))
            if (badness := (not found["match"], rows[-1]["output_error"])) > most or not worst:
                most, worst = badness, found | {"file": str(item), "rows": rows}
    finally:
        say.finish()
        if worst:
            show(worst)
    if not worst:
        raise InputError(f"no file could be compared. The first: {rows[0]['error']}")
    return worst


def _set_against(side: Side, against: str | None) -> Side:
    if against == "reference":
        return replace(side, options=replace(side.options, backends=("reference",)))
    if against == "unoptimized":
        return replace(side, options=replace(side.options, optimize=False))
    return replace(side, engine=against)


def _takes_codes(side: Side) -> bool:
    return any(tensor.quantization for tensor in side.model.network.inputs)


def _settings(side: Side) -> list[str]:
    options = side.options
    if side.engine:
        return [side.engine]
    unusual = {
        f"{options.rounding.value} rounding": options.rounding is not Rounding.FLOAT,
        "unoptimized": not options.optimize,
        "exact": options.exact,
        "bfloat16": options.bfloat16,
        "float16": options.half_precision,
    }
    return [options.backends[0], *(text for text, applies in unusual.items() if applies)]

"""`nncli compare`: sets up the two sides from the flags, and prints their comparison."""

import sys
from dataclasses import replace
from math import isnan

import click

from .._comparison import Side, report
from .._comparison.job import CompareJob
from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._writing.text import Document, print_report
from ..runtime.loading.preparation import ParsedModel
from ..runtime.options import PRECISIONS, Options, Rounding
from .exits import CHECK_FAILED, UNUSABLE
from .headings import CommandWithHeadings
from .options import (
    ANY_FILE,
    CardOptions,
    Loader,
    card_options,
    format_option,
    input_options,
    loader_options_with,
    model_argument,
    single_model,
)


@click.command(cls=CommandWithHeadings)
@model_argument
@click.argument("other", required=False, type=ANY_FILE)
@input_options
@card_options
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
    described: CardOptions,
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

    They are compared on each file, frame, window or text, by their tensors and by their answers.
    The exit code is 1 on a mismatch.
    """
    if tolerance is not None and isnan(tolerance):
        raise click.BadParameter("it must be a number", param_hint="--tolerance")
    precision, options = loader.precision, replace(loader, precision="float32").options
    folder = ModelFolder(model)
    first = single_model(folder)
    paths = first, first if other is None else single_model(ModelFolder(other))
    parsed = {path: ParsedModel(loader.parser(path), options) for path in dict.fromkeys(paths)}
    baseline, tested = (Side(path, parsed[path], options, loader.signature) for path in paths)
    if precision == "float16":  # The reference backend does the rounding.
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

    # Random data must lie within the range of a quantized input.
    is_given = request.files or request.texts
    only_tested_is_quantized = _has_quantized_input(tested) and not _has_quantized_input(baseline)
    lead = tested if only_tested_is_quantized and not is_given else baseline
    card = described.card(lead.optimized(), folder)
    document = CompareJob(baseline, tested, lead, card, tolerance, channels).run(request, show)
    if any(row["error"] for row in document.get("rows", ())):
        sys.exit(UNUSABLE)
    if not document["match"]:
        sys.exit(CHECK_FAILED)


def _set_against(side: Side, against: str | None) -> Side:
    if against == "reference":
        return replace(side, options=replace(side.options, backends=("reference",)))
    if against == "unoptimized":
        return replace(side, options=replace(side.options, optimize=False))
    return replace(side, engine=against)


def _has_quantized_input(side: Side) -> bool:
    return any(tensor.quantization for tensor in side.model.graph.inputs)


def _settings(side: Side) -> list[str]:
    options = side.options
    if side.engine:
        return [side.engine]
    unusual = {
        f"{options.rounding.value} rounding": options.rounding is not Rounding.FLOAT,
        "unoptimized": not options.optimize,
        "exact": options.exact,
        "int16": options.int16,
        "bfloat16": options.bfloat16,
        "float16": options.half_precision,
    }
    return [options.backends[0], *(text for text, applies in unusual.items() if applies)]

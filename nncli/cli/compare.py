"""`nncli compare`."""

import sys
from dataclasses import replace
from math import isnan

import click

from .. import _comparison as comparison
from .._comparison import Side, report
from .._hub import local_path
from .._inputs import InputRequest, gather_inputs
from .._writing.terminal import note
from .._writing.text import print_report
from ..runtime.generation.ports import ports_if_decoder
from ..runtime.options import PRECISIONS, Options, Rounding
from .exits import CHECK_FAILED
from .options import (
    ANY_FILE,
    Loader,
    format_option,
    input_options,
    loader_options_with,
    model_argument,
)


@click.command(short_help="Find the layer where two models part.")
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
    """Find the layer where two models, or two ways to run one, part.

    MODEL is the baseline, and OTHER is tested against it on the same inputs. The two may differ in
    format, layout and quantization.

    Without OTHER, MODEL with --backend, --rounding or --precision is tested against MODEL with the
    default settings, or against what --against names. With none of these, the cpu backend is
    tested against the reference one.

    The exit code is 1 on a mismatch.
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

    # Random data must lie within the range of a quantized input.
    lead = (
        baseline if request.files or not _takes_codes(tested) or _takes_codes(baseline) else tested
    )
    inputs = gather_inputs(lead.model, request, note)
    if (ports := ports_if_decoder(lead.model)) and ports.ids not in inputs.files:
        note(f"After its first token, '{ports.ids}' is text that the baseline writes itself.")
        with inputs.explaining_guesses():
            inputs.feeds[ports.ids] = comparison.own_text(
                lead, inputs.feeds[ports.ids], request.seed
            )
    feeds, _ = comparison.translate(inputs.feeds, lead.model, baseline.model)
    with inputs.explaining_guesses():
        found = comparison.compare(baseline, tested, feeds, tolerance)
    document = {
        "baseline": {"model": model, "settings": _settings(baseline)},
        "tested": {"model": other or model, "settings": _settings(tested)},
        "inputs": inputs.describe(),
        **report.describe(found, channels),
    }
    print_report(document, form, report.show)
    if not document["match"]:
        if not inputs.files and any(row.point.encoding for row in found.layers):
            note("Random data is not what a quantizer calibrated for. Try real data, with --input.")
        sys.exit(CHECK_FAILED)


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

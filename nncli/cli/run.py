"""Define `nncli run` and its options. `_running/` does the work."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._running.engines import Watching, engine_for
from .._running.gates import Expectations
from .._running.job import RunJob, Saving
from .._running.layout import DEFAULT_DUMP, ROW_FORMS
from .._writing.terminal import note
from .cluster_options import cluster_options, resume_option
from .exits import CHECK_FAILED, UNUSABLE
from .headings import CommandWithHeadings
from .options import (
    ANY_FILE,
    CardOptions,
    Loader,
    answer_options,
    bundle,
    cache_option,
    card_options,
    input_options,
    loader_options,
    model_argument,
    variant_option,
)

if TYPE_CHECKING:
    from .._cluster import Cluster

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
        "Repeatable. A transcript goes in .txt, .srt, .vtt or .json. For files, frames or windows, "
        ".csv and .jsonl get a row for each.",
    ),
    click.option("--dequantize", is_flag=True, help="Save real values, not quantized integers."),
    click.option(
        "--draw",
        type=click.Path(readable=False, path_type=Path),
        metavar="FILE.png|DIR",
        help="Draw a detector's boxes or a segmenter's mask on the input image. For several "
        "images or frames, name a folder.",
    ),
    resume_option,
)

_watching_options = bundle(
    "watching",
    Watching,
    click.option(
        "--dump",
        "dumps",
        multiple=True,
        metavar="PATTERN",
        help="Save the intermediate tensors whose names match, as in '*conv*', in --output or else "
        f"in {DEFAULT_DUMP}. Repeatable.",
    ),
    click.option("--stop-at", metavar="TENSOR", help="End the run there, with it as the output."),
    click.option("--check-finite", is_flag=True, help="Name the first layer that makes a NaN."),
)

_gate_options = bundle(
    "expectations",
    Expectations,
    click.option(
        "--expect",
        "expected",
        type=ANY_FILE,
        multiple=True,
        metavar="[NAME=]FILE",
        help="Fail unless the outputs match this file or folder, or the rows that --output saved. "
        "Repeatable.",
    ),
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
    click.option("--max-ms", type=_AT_LEAST_0, metavar="MS", help="Fail if a warm run is slower."),
)


class _RunCommand(CommandWithHeadings):
    """This command takes the words after an --input's file as more files, as a wildcard gives."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = args.copy()
        if not (extra := super().parse_args(ctx, args)) or ctx.resilient_parsing:
            return extra
        starts = (at for at in range(len(words)) if words[at : at + len(extra)] == extra)
        for at in starts:
            for index, file in enumerate(ctx.params["files"]):
                spellings = [["-i", file], ["--input", file], [f"-i{file}"], [f"--input={file}"]]
                if any(words[:at][-len(one) :] == one for one in spellings):
                    ctx.params["more"] = index, extra
                    return extra
        raise click.UsageError(
            f"run takes one MODEL, before any list of files; for data, write --input {extra[0]}",
            ctx,
        )


@click.command(cls=_RunCommand, context_settings={"allow_extra_args": True})
@model_argument
@input_options
@answer_options
@card_options
@_saving_options
@_watching_options
@_gate_options
@variant_option
@loader_options
@cluster_options
@cache_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", *ROW_FORMS]),
    default="table",
    show_default=True,
    help="How to print the results. csv and jsonl give a row for each file, frame, window or text.",
)
def run(
    model: str,
    request: InputRequest,
    described: CardOptions,
    saving: Saving,
    watching: Watching,
    expectations: Expectations,
    variant: str | None,
    loader: Loader,
    cluster: "Cluster | None",
    cache: str | None,
    form: str,
) -> None:
    """Run a model on your data, and show its answer.

    MODEL is a TFLite or ONNX file, its folder, or hf://owner/repo. The files beside it say how the
    data is prepared. An --input may be a folder, or be followed by further files.
    """
    if not expectations.expected and (expectations.atol, expectations.rtol) != (None, None):
        raise click.UsageError("--atol and --rtol need --expect")
    if expectations.max_ms is not None and watching.stop_at is not None:
        raise click.UsageError("--max-ms times the whole model, so it cannot go with --stop-at")
    if expectations.max_ms is not None and cluster:
        raise click.UsageError("--max-ms times the model here, so it cannot go with a cluster")
    if watching.stop_at is not None:  # An inner tensor is no answer.
        described = replace(described, flags=replace(described.flags, task="tensors"))
    folder = ModelFolder(model, variant=variant)
    loader.run_plugins()
    engine = engine_for(folder, loader.signature, loader.options, cache, watching)
    if folder.is_encoder_decoder and not engine.encoder_decoder:
        note("Only the encoder runs, since its tensors are watched.")
    card = described.card(engine.model, folder, bool(engine.encoder_decoder))
    tally = RunJob(model, card, engine, request, expectations, saving, form).run(cluster)
    if tally.errors or tally.failures:
        sys.exit(UNUSABLE if tally.errors else CHECK_FAILED)
